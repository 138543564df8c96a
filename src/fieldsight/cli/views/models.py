"""Results about fitting and testing a model, on the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fieldsight.cli.views.judging import show_evaluation
from fieldsight.cli.views.view import View, sizes

if TYPE_CHECKING:
    from fieldsight.workflows.results import FitResult, TestResult

METHODS = {"classifier": "a classifier", "patchcore": "a PatchCore detector", "autoencoder": "an autoencoder"}


def show_fit(result: FitResult, view: View) -> None:
    view.say(
        f"Model {result.model}: {METHODS[result.method]}, as {result.method_reason}. "
        f"{result.latency_ms:.1f} ms an image in {result.precision}.",
        "bold",
    )
    view.say(f"Images: {sizes(result.splits)}. On validation:")
    show_evaluation(result.validation, view, brief=True)
    steps = [(rung.step, f"{rung.loss:.3f}", rung.judged_on) for rung in result.ladder if rung.kept]
    view.table(("step kept", "loss", "on"), steps)
    view.findings(result.findings)
    view.end("test", result.report)


def show_test(result: TestResult, view: View) -> None:
    view.say(f"Model {result.model}, look {result.looks} at these images.", "bold")
    show_evaluation(result, view)
    if result.drop and result.validation_metrics:
        from fieldsight.report.stress import FIGURE_NAMES, points

        view.table(
            ("on the classes that both hold", "validation", "change here, in points"),
            [
                (FIGURE_NAMES[name], result.validation_metrics[name], points(result.drop[name]))
                for name in ("accuracy", "macro_recall", "review_rate", "wrong_auto_rate")
            ],
        )
    view.findings(result.findings)
    view.end("predict FOLDER -o decisions.csv", result.report)


show_recalibrate = show_fit
