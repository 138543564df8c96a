"""Results about the data, on the terminal."""

from __future__ import annotations

import shlex
import sys
from typing import TYPE_CHECKING

from fieldsight.cli.views.view import View, sizes
from fieldsight.findings import counted

if TYPE_CHECKING:
    from fieldsight.auditing.raters import Agreement
    from fieldsight.auditing.results import Audit
    from fieldsight.workflows.add import Addition
    from fieldsight.workflows.datasheet import Datasheet
    from fieldsight.workflows.relabel import Relabelling
    from fieldsight.workflows.split import SplitResult


def show_audit(result: Audit, view: View) -> None:
    counts = (len(result.duplicates), len(result.unreadable), len(result.quality), len(result.label_issues))
    if result.images:
        view.say(
            counted(result.images, "image")
            + ". Duplicate sets: {:,}. Unreadable: {:,}. Unfit: {:,}. Labels to check: {:,}.".format(*counts),
            "bold",
        )
    view.table(
        ("check first", "label", "suggested", "score"),
        [(i.id, i.label, i.suggested, f"{i.score:.2f}") for i in result.label_issues],
        5,
    )
    view.findings(result.findings)
    data = view.parameters["data"]
    view.end(f"fit {shlex.quote(data)}" if data else "relabel TABLE", result.report)


def show_split(result: SplitResult, view: View) -> None:
    if not (view.parameters["json"] or view.parameters["output"]):
        from fieldsight.tables.write import write_csv
        from fieldsight.workflows.split import COLUMNS

        write_csv(sys.stdout, COLUMNS, result)
        view.console.stderr = True
    view.say(
        f"Images: {sizes(result.splits)}." + (f" Stored in {result.project}." if result.project else ""),
        "bold",
    )
    view.table(
        ("class", *result.splits), [(name, *counts.values()) for name, counts in result.classes.items()]
    )
    view.findings(result.findings)
    view.end("fit" if result.project else "fit DATA, with the same options")


def show_add(result: Addition, view: View) -> None:
    joined = ", ".join(f"{count:,} {side}" for side, count in result.added.items())
    view.say(
        f"Added {counted(sum(result.added.values()), 'image')}" + (f": {joined}." if joined else "."), "bold"
    )
    view.say(f"Images: {sizes(result.splits)}.")
    view.findings(result.findings)
    view.end("test" if view.parameters["fresh_test"] else "fit")


def show_relabel(result: Relabelling, view: View) -> None:
    view.say(
        f"Changed {counted(len(result.changes), 'label')}; {result.unchanged:,} stood already. No file was "
        "touched.",
        "bold",
    )
    view.table(("image", "was", "is"), [(change.id, change.old, change.new) for change in result.changes])
    view.findings(result.findings)
    view.end("fit")


def show_agreement(result: Agreement, view: View) -> None:
    view.say(
        f"Fleiss' kappa {result.fleiss_kappa}; Krippendorff's alpha {result.krippendorff_alpha}.", "bold"
    )
    view.say(
        f"{counted(len(result.raters), 'rater')} on {counted(result.images, 'image')}. 1 is full agreement, "
        "and 0 is chance."
    )
    view.table(
        ("rater", "rater", "images", "Cohen's kappa"),
        [(p.a, p.b, p.images, p.cohen_kappa) for p in result.pairs],
    )
    view.table(("disputed", "with", "images"), [(p.a, p.b, p.images) for p in result.disputed_classes], 5)
    view.table(
        ("image", "votes"),
        [(d.id, ", ".join(f"{name}: {count}" for name, count in d.votes.items())) for d in result.disputed],
        5,
    )
    view.findings(result.findings)


def show_datasheet(result: Datasheet, view: View) -> None:
    view.say(f"Wrote {result.file}.", "bold")
    if result.open_questions:
        view.say(f"Still to answer there: {', '.join(result.open_questions)}. Your answers survive a rerun.")
