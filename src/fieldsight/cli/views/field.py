"""Results about a model in the field, on the terminal."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fieldsight.cli.running import print_json
from fieldsight.cli.views.view import View, sizes
from fieldsight.findings import counted

if TYPE_CHECKING:
    from fieldsight.drift.results import Monitoring
    from fieldsight.server.serve import Started
    from fieldsight.workflows.promote import Promotion
    from fieldsight.workflows.status import Status


def announce_server(server: Started, parameters: Mapping[str, Any]) -> None:
    view = View(parameters)
    if parameters["json"]:
        print_json({"url": server.url, "model": server.model, "project": server.project})
    view.say(f"Serving {server.model} at {server.url}, and logging in {server.project}.", "bold")
    view.say(f"Review: {server.url}/   Drift: {server.url}/monitor   API: {server.url}/docs")
    header = ' -H "Authorization: Bearer $FIELDSIGHT_TOKEN"' * server.needs_token
    view.say(f"Try: curl{header} --data-binary @photo.jpg '{server.url}/predict?camera=left'")
    sys.stdout.flush()


def show_monitor(result: Monitoring, view: View) -> None:
    from fieldsight.report.monitoring import camera_name, monitor_verdict, movement, signal_name

    for place, sentence in enumerate(monitor_verdict(result)):
        view.say(sentence, "" if place else "bold")
    view.table(
        ("signal", "camera", "change", "latest", "p-value"),
        [
            (signal_name(s.name, s.label), camera_name(s.camera), movement(s), s.window, f"{s.p_value:.2g}")
            for s in result.signals
            if s.drift
        ],
    )
    view.findings(result.findings)
    labelled = result.fell_short and result.field is not None
    view.end("fit" if labelled else "serve" if result.fell_short else None, result.report)


def show_promote(result: Promotion, view: View) -> None:
    before = "" if result.previous == result.model else f", in place of {result.previous}"
    view.say(f"predict and serve use {result.model}{before}, until another model is promoted.", "bold")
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
    if result.decisions:
        pictures = ", ".join(f"{count:,} {state}" for state, count in result.reviews.items() if count)
        view.say()
        view.say(f"Field: {counted(result.decisions, 'decision')} logged. Pictures: {pictures or 'none'}.")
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
