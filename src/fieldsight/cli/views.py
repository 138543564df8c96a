"""Results on the terminal: the answer first, one screen, and the next command last."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fieldsight.cli.options import PROJECT
from fieldsight.cli.running import plain
from fieldsight.findings import Finding, counted

if TYPE_CHECKING:
    from fieldsight.auditing.raters import Agreement
    from fieldsight.auditing.results import Audit
    from fieldsight.dataset.dataset import PartSize
    from fieldsight.evaluation.comparison import Comparison
    from fieldsight.evaluation.results import Evaluation
    from fieldsight.workflows.add import Addition
    from fieldsight.workflows.datasheet import Datasheet
    from fieldsight.workflows.promote import Promotion
    from fieldsight.workflows.relabel import Relabelling
    from fieldsight.workflows.results import EvaluationResult, FitResult, TestResult
    from fieldsight.workflows.split import SplitResult
    from fieldsight.workflows.status import Status

ROWS = 10


class View:
    """Under --json, standard output is taken, so the same text goes to standard error."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.parameters = parameters
        self.console = Console(
            stderr=parameters["json"], highlight=False, width=None if sys.stdout.isatty() else 160
        )

    def say(self, text: str = "", style: str = "") -> None:
        self.console.print(Text(plain(text), style), soft_wrap=True)

    def table(self, header: Sequence[str], rows: Sequence[Iterable[object]], limit: int = ROWS) -> None:
        if not rows:
            return
        table = Table(*header, box=None, pad_edge=False, header_style="dim")
        for row in rows[:limit]:
            table.add_row(*(Text(plain(str(cell)), overflow="fold") for cell in row))
        self.say()
        self.console.print(table)
        if len(rows) > limit:
            self.say(f"and {len(rows) - limit:,} more", "dim")

    def findings(self, findings: Sequence[Finding]) -> None:
        if findings:
            self.say()
        for finding in findings[: 2 * ROWS]:
            self.say(f"! {finding.message}", "yellow")
        if len(findings) > 2 * ROWS:
            self.say(f"and {len(findings) - 2 * ROWS:,} more findings, which --json lists", "dim")

    def end(self, command: str | None, report: str | None = None) -> None:
        self.say()
        if report:
            self.say(f"Report: {report}")
        project = self.parameters["project"]
        if command:
            elsewhere = f" --project {shlex.quote(project)}" if project not in (None, PROJECT) else ""
            self.say(f"Next: fieldsight {command}{elsewhere}", "bold")


def _sizes(splits: Mapping[str, PartSize]) -> str:
    return ", ".join(
        f"{side} {size.images:,} ({counted(size.groups, 'group')})" for side, size in splits.items()
    )


def _evaluation(evaluation: Evaluation, view: View, *, brief: bool = False) -> None:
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


def show_fit(result: FitResult, view: View) -> None:
    view.say(
        f"Model {result.model}: a {result.method}, as {result.method_reason}. {result.latency_ms:.1f} ms an "
        f"image in {result.precision}.",
        "bold",
    )
    view.say(f"Images: {_sizes(result.splits)}. On validation:")
    _evaluation(result.validation, view, brief=True)
    view.findings(result.findings)
    view.end("test", result.report)


show_recalibrate = show_fit


def show_test(result: TestResult, view: View) -> None:
    view.say(f"Model {result.model}, look {result.looks} at these images.", "bold")
    _evaluation(result, view)
    view.findings(result.findings)
    view.end("predict FOLDER -o decisions.csv", result.report)


def show_evaluate(result: EvaluationResult, view: View) -> None:
    _evaluation(result, view)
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
    look = f" This is look {result.looks} at the test set." if result.looks else ""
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
        f"Images: {_sizes(result.splits)}." + (f" Stored in {result.project}." if result.project else ""),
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
    view.say(f"Images: {_sizes(result.splits)}.")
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
        f"Split {result.split}: {_sizes(result.splits)}; {result.set_aside:,} set aside, {result.retired:,} "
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
