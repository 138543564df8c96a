"""From labelled predictions to an Evaluation. `fit`, `test` and `evaluate` all come through here."""

from dataclasses import dataclass, replace

import numpy as np

from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.decide import decided, with_actions
from fieldsight.decision.fit_calibrator import logits_of
from fieldsight.decision.policy import Policy
from fieldsight.errors import FieldsightError, check_seed
from fieldsight.evaluation.caveats import caveats
from fieldsight.evaluation.metrics import Measurement, measure, reliability
from fieldsight.evaluation.pixels import pixel_metrics
from fieldsight.evaluation.promises import Prevalence, field_precision, judge_goal
from fieldsight.evaluation.results import ClassResult, Curve, Evaluation, KindResult, Record
from fieldsight.evaluation.slices import evaluate_slices
from fieldsight.findings import Finding
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.estimates import Estimate
from fieldsight.stats.resampling import DEFAULT_RESAMPLES, RESAMPLES_RANGE, Resampler
from fieldsight.stats.shares import shares
from fieldsight.tables.categories import categorise
from fieldsight.tables.table import as_text

MAX_ERRORS = 100_000
MAX_CURVES = 12


@dataclass(frozen=True)
class Judging:
    resamples: int = DEFAULT_RESAMPLES
    seed: int = 0
    prevalence: Prevalence = None

    def __post_init__(self) -> None:
        least, most = RESAMPLES_RANGE
        if not least <= self.resamples <= most:
            raise FieldsightError(f"--resamples takes {least} to {most:,}, not {self.resamples}.")
        check_seed(self.seed)


def as_given(rows: LabelledPredictions) -> LabelledPredictions:
    """The predictions with no calibrator or policy: the table's own class, or else the most probable."""
    if rows.logits is not None:
        choice = rows.logits.argmax(axis=1) if rows.choice is None else rows.choice
        rows = replace(rows, probabilities=Calibrator().apply(rows.logits), choice=choice)
    if rows.probabilities is not None:
        choice = rows.probabilities.argmax(axis=1) if rows.choice is None else rows.choice
        rows = replace(rows, choice=choice, confidence=rows.probabilities[np.arange(len(rows)), choice])
    if rows.review is None and rows.confidence is not None:
        rows = replace(rows, review=Policy().is_uncertain(rows.confidence))
    return rows


def calibrated(rows: LabelledPredictions, calibrator: Calibrator | None) -> LabelledPredictions:
    if calibrator is None:
        return rows
    if calibrator.curve is not None and rows.score is not None and rows.positive is not None:
        return replace(rows, probabilities=calibrator.of_scores(rows.score, rows.positive))
    logits = logits_of(rows)
    return rows if logits is None else replace(rows, probabilities=calibrator.apply(logits))


def judge(
    raw: LabelledPredictions,
    judging: Judging,
    calibrator: Calibrator | None = None,
    policy: Policy | None = None,
    evidence: LabelledPredictions | None = None,
) -> Evaluation:
    """The goal is measured on `evidence`, where the rows are only a part of what set the thresholds."""
    resampler = Resampler(raw.groups, judging.resamples, judging.seed)
    costs = policy.cost_matrix(len(raw.classes)) if policy and policy.costs else None
    rows = as_given(raw) if policy is None else decided(calibrated(raw, calibrator), policy)
    uncalibrated = uncalibrated_reliability = None
    scaled = calibrator is not None and (raw.logits is not None or raw.probabilities is not None)
    if scaled and policy:
        # The same classes, so that the two columns differ by the temperature alone.
        before = with_actions(replace(calibrated(raw, Calibrator()), choice=rows.choice), policy)
        uncalibrated = measure(before, resampler, costs).metrics
        uncalibrated_reliability = reliability(before, resampler)
        del before
    found = measure(rows, resampler, costs)
    per_class = _per_class(rows, resampler, found)
    slices, slice_findings = evaluate_slices(rows, found.metrics, costs, judging.resamples, judging.seed)
    if evidence is None or policy is None:
        goal, goal_findings = judge_goal(policy or Policy(), rows, found)
    else:
        pooled = decided(calibrated(evidence, calibrator), policy)
        goal, goal_findings = judge_goal(
            policy, pooled, measure(pooled, Resampler(pooled.groups, judging.resamples, judging.seed))
        )
    errors, error_findings = _errors(rows)
    classes = len(rows.classes)
    confusion = (
        None if rows.choice is None else np.bincount(rows.truth * classes + rows.choice, minlength=classes**2)
    )
    evaluation = Evaluation(
        images=len(rows),
        groups=resampler.group_count,
        classes=list(rows.classes),
        normal=None if rows.normal is None else rows.classes[rows.normal],
        positive=None if rows.positive is None else rows.classes[rows.positive],
        confusion=None if confusion is None else confusion.reshape(classes, classes).tolist(),
        metrics=found.metrics
        | (pixel_metrics(rows.pixels, judging.resamples, judging.seed) if rows.pixels else {}),
        by_kind=_by_kind(rows, resampler),
        baseline_accuracy=max(result.support for result in per_class.values()) / len(rows),
        per_class=per_class,
        slices=slices,
        errors=errors,
        curves=_curves(rows, found),
        reliability=reliability(rows, resampler),
        temperature=calibrator.temperature if calibrator and scaled else None,
        uncalibrated=uncalibrated,
        uncalibrated_reliability=uncalibrated_reliability,
        threshold=_score_threshold(rows, policy),
        goal=goal,
        at_prevalence=field_precision(rows, resampler, judging.prevalence),
        findings=[],
    )
    return replace(
        evaluation, findings=[*goal_findings, *slice_findings, *caveats(evaluation), *error_findings]
    )


def _per_class(rows: LabelledPredictions, resampler: Resampler, found: Measurement) -> dict[str, ClassResult]:
    support = np.bincount(rows.truth, minlength=len(rows.classes))
    groups = resampler.groups_in(rows.truth, len(rows.classes))
    return {
        name: ClassResult(
            int(support[label]),
            int(groups[label]),
            *(
                found.by_class[figure][label].estimate if figure in found.by_class else Estimate()
                for figure in ("recall", "precision", "f1", "auroc", "average_precision")
            ),
        )
        for label, name in enumerate(rows.classes)
    }


def _by_kind(rows: LabelledPredictions, resampler: Resampler) -> dict[str, KindResult]:
    if rows.kinds is None or rows.choice is None:
        return {}
    kinds = categorise(rows.kinds)
    found = shares(resampler, rows.choice == rows.truth, kinds.codes, len(kinds.names)).figures()
    defects = np.bincount(kinds.codes[rows.truth != rows.normal], minlength=len(kinds.names))
    return {
        name: KindResult(int(count), recall.estimate)
        for name, count, recall in zip(kinds.names, defects, found, strict=True)
        if count
    }


def _curves(rows: LabelledPredictions, found: Measurement) -> list[Curve]:
    """The positive class's curve, or those of the weakest classes."""
    if len(rows.classes) == 2:
        return [curve for label, curve in found.curves.items() if label == rows.positive]
    weakest = sorted(
        found.curves, key=lambda label: found.by_class["average_precision"][label].estimate.value or 0
    )
    return [found.curves[label] for label in sorted(weakest[:MAX_CURVES])]


def _score_threshold(rows: LabelledPredictions, policy: Policy | None) -> float | None:
    if rows.score is None or policy is None or not policy.rules:
        return None
    return policy.rules[0].on_score_scale(rows.positive)


def _errors(rows: LabelledPredictions) -> tuple[list[Record], list[Finding]]:
    """The mistaken images, the most confident first."""
    if rows.choice is None:
        return [], []
    wrong = np.flatnonzero(rows.choice != rows.truth)
    findings = []
    if len(wrong) > MAX_ERRORS:
        findings.append(
            Finding("errors_cut", f"Of {len(wrong):,} errors, the {MAX_ERRORS:,} most confident are listed.")
        )
    if rows.confidence is not None:
        wrong = wrong[np.argsort(-rows.confidence[wrong], kind="stable")]
    wrong = wrong[:MAX_ERRORS]
    names = np.array(rows.classes, object)
    columns = {
        "id": rows.ids_of(wrong),
        "label": names[rows.truth[wrong]].tolist(),
        "predicted": names[rows.choice[wrong]].tolist(),
        "confidence": [None] * len(wrong) if rows.confidence is None else rows.confidence[wrong].tolist(),
    }
    if rows.score is not None:
        columns["score"] = rows.score[wrong].tolist()
    if rows.kinds is not None:
        columns["kind"] = rows.kinds.gather(wrong).to_list()
    for name, values in rows.metadata.items():
        columns.setdefault(name, as_text(values.gather(wrong)).to_list())
    return [Record(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], findings
