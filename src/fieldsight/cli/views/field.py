"""Results about a model in the field, on the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fieldsight.cli.views.view import View, sizes
from fieldsight.findings import counted

if TYPE_CHECKING:
    from fieldsight.workflows.promote import Promotion
    from fieldsight.workflows.status import Status


def show_promote(result: Promotion, view: View) -> None:
    view.say(f"predict now uses {result.model}; before, it used {result.previous}.", "bold")
    view.end("predict FOLDER -o decisions.csv")


def show_status(result: Status, view: View) -> None:
    view.say(
        f"{result.project}: {counted(result.images, 'image')}, {counted(len(result.models), 'model')}, "
        f"{counted(result.looks, 'look')} at the test set.",
        "bold",
    )
    view.say(
        f"Data: {', '.join(result.data) or 'none'}. Groups: {result.groups_by}. Labels changed: "
        f"{len(result.label_changes):,}."
    )
    view.say(
        f"Split {result.split}: {sizes(result.splits)}; {result.set_aside:,} set aside, {result.retired:,} "
        "retired."
    )
    view.table(
        ("class", *result.splits), [(name, *counts.values()) for name, counts in result.classes.items()]
    )
    goal = {None: "none", True: "met", False: "missed"}
    models = [
        (m.id, m.created, m.split, goal[m.goal_met], m.looks, "used by predict" * m.in_use)
        for m in reversed(result.models)
    ]
    view.table(("model", "fitted", "split", "goal", "looks", ""), models)
    view.table(
        ("ledger", "event", "model", ""),
        [(e.time, e.event, e.model or "", e.detail) for e in reversed(result.ledger)],
        5,
    )
    view.end("fit" if not result.models else "predict FOLDER -o decisions.csv" if result.looks else "test")
