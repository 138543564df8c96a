"""A stress test, on the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fieldsight.cli.views.view import View

if TYPE_CHECKING:
    from fieldsight.robustness.results import Stress


def show_stress(result: Stress, view: View) -> None:
    from fieldsight.report.stress import about_sample, points
    from fieldsight.report.wording import percent

    view.say(f"Model {result.model}." + (f" {about_sample(result)}" if result.corruptions else ""), "bold")
    for sentence in result.verdict:
        view.say(sentence)
    figures = ("macro_recall", "review_rate", "wrong_auto_rate")
    header = ("macro recall", "sent to a person", "wrong and automatic", "change in recall")
    families = [
        (
            family.name,
            *(percent(family.metrics[name]) for name in figures),
            points(family.drop["macro_recall"]),
        )
        for family in result.families
    ]
    if families:
        view.table(("", *header), [("clean", *(percent(result.clean[name]) for name in figures)), *families])
    held_out = sorted(result.held_out, key=lambda found: -(found.drop["macro_recall"].value or 0))
    view.table(
        ("held out", "images", *header),
        [
            (
                f"{found.column}: {found.value}",
                found.images,
                *(percent(found.metrics[name]) for name in figures),
                points(found.drop["macro_recall"]),
            )
            for found in held_out
        ],
    )
    view.findings(result.findings)
    view.end("test", result.report)
