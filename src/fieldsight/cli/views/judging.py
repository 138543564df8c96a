"""Results about any model's predictions, on the terminal."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from fieldsight.cli.views.view import ROWS, View
from fieldsight.findings import counted

if TYPE_CHECKING:
    from fieldsight.evaluation.comparison import Comparison
    from fieldsight.evaluation.results import Evaluation
    from fieldsight.workflows.results import EvaluationResult


def show_evaluation(evaluation: Evaluation, view: View, *, brief: bool = False) -> None:
    from fieldsight.report.wording import METRIC_NAMES, verdict

    for sentence in verdict(evaluation):
        view.say(sentence)
    figures = [(METRIC_NAMES[name], figure) for name, figure in evaluation.metrics.items()]
    half = (len(figures) + 1) // 2
    if not brief:
        view.table(
            ("figure", "", "", ""),
            [(*left, *right) for left, right in zip(figures[:half], [*figures[half:], ()], strict=False)],
        )
    if evaluation.confusion is None:
        return
    classes = list(evaluation.per_class.items())
    if len(classes) > ROWS:
        classes.sort(key=lambda entry: 2 if entry[1].recall.value is None else entry[1].recall.value)
    rows = [[name, result.support, result.recall, result.precision] for name, result in classes]
    header = ["class", "images", "recall", "precision"]
    if len(classes) <= ROWS and not brief:
        header.append("taken for each class")
        width = len(str(max(map(max, evaluation.confusion))))
        rows = [
            [*row, " ".join(f"{count:>{width}}" for count in counts)]
            for row, counts in zip(rows, evaluation.confusion, strict=True)
        ]
    view.table(header, rows)
    view.table(
        ("kind of defect", "images", "recall"),
        [(name, kind.support, kind.recall) for name, kind in evaluation.by_kind.items()],
    )
    if not brief:
        view.table(
            ("slice", "images", "accuracy"),
            [(f"{s.column}: {s.value}", s.images, s.metrics["accuracy"]) for s in evaluation.slices],
            3,
        )
        view.table(
            ("error", "label", "predicted"),
            [(e["id"], e["label"], e["predicted"]) for e in evaluation.errors],
            3,
        )


def show_evaluate(result: EvaluationResult, view: View) -> None:
    show_evaluation(result, view)
    for name, value in (("Temperature", result.temperature), ("Threshold", result.threshold)):
        if value is not None:
            view.say(f"{name} {value:.4g}, fitted on the validation table.")
    view.findings(result.findings)
    view.end(
        None if result.report else f"evaluate {shlex.quote(view.parameters['table'])} --report report.html",
        result.report,
    )


def show_compare(result: Comparison, view: View) -> None:
    from fieldsight.evaluation.comparison import better
    from fieldsight.report.wording import METRIC_NAMES

    view.say(result.verdict, "bold")
    look = f" This is look {result.looks} at these images." if result.looks else ""
    view.say(f"A is {result.a} and B is {result.b}, on {counted(result.images, 'image')}.{look}")
    rows = [
        (
            METRIC_NAMES[name],
            *(str(side[name]).split()[0] for side in (result.metrics_a, result.metrics_b)),
            gap,
            better(name, result.differences) or "",
        )
        for name, gap in result.differences.items()
    ]
    view.table(("figure", "A", "B", "B minus A", "favours"), rows, len(rows))
    view.findings(result.findings)
