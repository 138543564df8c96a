from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Unpack

from fieldsight.decision.choose_policy import choose_policy
from fieldsight.decision.fit_calibrator import fit_curve, fit_temperature, logits_of
from fieldsight.decision.goal import GoalOptions, parse_goal
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging, calibrated, judge
from fieldsight.evaluation.promises import Prevalence
from fieldsight.names import Names, names
from fieldsight.paths import StrPath, located, parent, shown
from fieldsight.predictions.from_table import TableOptions, open_predictions, parse_predictions
from fieldsight.predictions.overlap import refuse_overlap
from fieldsight.stats.resampling import DEFAULT_RESAMPLES
from fieldsight.storage import output_file, write_text
from fieldsight.tables.read import TableSource
from fieldsight.workflows.results import EvaluationResult


def evaluate(
    table: TableSource,
    *,
    validation: TableSource = None,
    group: Names = None,
    group_pattern: str | None = None,
    slice: Names = None,
    positive: str | None = None,
    normal: str | None = None,
    column: Mapping[str, str] | None = None,
    prevalence: Prevalence = None,
    resamples: int = DEFAULT_RESAMPLES,
    report: StrPath | None = None,
    root: StrPath | None = None,
    seed: int = 0,
    **goal_options: Unpack[GoalOptions],
) -> EvaluationResult:
    """Judge any model's predictions. With `validation`, fit a temperature and thresholds there first."""
    goal, judging = parse_goal(goal_options), Judging(resamples, seed, prevalence)
    if goal and validation is None:
        raise FieldsightError(
            "A goal needs --validation TABLE: no threshold is chosen on the rows that judge it."
        )
    target = None if report is None else output_file(report, (".html",), "--report")
    options = TableOptions(column, names(group), group_pattern, names(slice), positive, normal)
    tables = [open_predictions(source, options) for source in (table, validation) if source is not None]
    parsed, findings = parse_predictions(tables, options)
    rows, pictures = parsed[0], None
    if tables[0].find("path") and (root is not None or isinstance(table, str | PathLike)):
        from fieldsight.workflows.scoring import with_pictures

        rows, pictures = with_pictures(
            rows, tables[0].text("path"), parent(located(table)) if root is None else root
        )
    calibrator = policy = None
    if validation is not None:
        held_out = parsed[1]
        refuse_overlap((tables[0], tables[1]), (rows, held_out), options)
        if (logits := logits_of(held_out)) is not None:
            calibrator, calibration_findings = fit_temperature(logits, held_out.truth)
            findings += calibration_findings
        elif held_out.score is not None:
            calibrator = fit_curve(held_out.score, held_out.truth == held_out.positive)
        policy, policy_findings = choose_policy(calibrated(held_out, calibrator), goal, seed=seed)
        findings = [*policy_findings, *findings]
    name = tables[0].name
    del tables  # the cells are as large as the predictions
    evaluation = judge(rows, judging, calibrator, policy)
    result = EvaluationResult.of(
        evaluation, findings=[*findings, *evaluation.findings], report=target and shown(target)
    )
    if target:
        from fieldsight.report.pages import evaluation_page

        write_text(target, evaluation_page(result, f"Evaluation of {Path(name).name}", images=pictures))
    return result
