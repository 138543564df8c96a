"""A draft's calibrator and policy, from its outputs on held-out images and from its folds."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from fieldsight.dataset.dataset import TRAIN
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.choose_policy import choose_policy
from fieldsight.decision.fit_calibrator import fit_curve, fit_temperature
from fieldsight.decision.goal import Goal
from fieldsight.decision.policy import Policy
from fieldsight.decision.score_policy import DEFECT, GOOD, choose_score_policy
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import calibrated
from fieldsight.findings import Finding, about_images, counted
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.runtime.card import Card
from fieldsight.stats.bounds import ALPHA
from fieldsight.stats.components import one_per_group
from fieldsight.workflows.drafting import SUSPECT_ABOVE, Draft
from fieldsight.workflows.scoring import labelled

COLDEST = 0.05  # keeps the weights finite


@dataclass(frozen=True)
class Calibration:
    calibrator: Calibrator
    policy: Policy
    findings: list[Finding]
    evidence: LabelledPredictions | None = None  # a detector's, of which validation is a small part


def calibrate(draft: Draft, rows: LabelledPredictions, goal: Goal, seed: int) -> Calibration:
    return (_detector if draft.card.is_detector else _classifier)(draft, rows, goal, seed)


def _classifier(draft: Draft, rows: LabelledPredictions, goal: Goal, seed: int) -> Calibration:
    assert rows.logits is not None
    classes = len(draft.card.classes)
    known = rows.truth < classes
    calibrator, findings = fit_temperature(rows.logits[known, :classes], rows.truth[known])
    evidence = rows
    # Other DATA is there because it differs from training, so training's scores are no evidence for it.
    if not draft.calibration_source:
        evidence = rows.followed_by(
            _stored(draft.card, rows.classes, draft.seen.filter(role=TRAIN), "logits")
        )
    policy, reasons = choose_policy(
        calibrated(evidence, calibrator),
        goal,
        weights=_weights_at(draft.card, calibrator),
        held_out=len(rows),
        seed=seed,
    )
    return Calibration(calibrator, policy, [*reasons, *findings])


def _detector(draft: Draft, rows: LabelledPredictions, goal: Goal, seed: int) -> Calibration:
    assert rows.score is not None
    earlier = _stored(draft.card, rows.classes, draft.seen.filter(role=TRAIN), "score")
    findings: list[Finding] = []
    limit = float(draft.card.training.choices.get(SUSPECT_ABOVE, np.inf))
    if draft.calibration_source and _scores_higher(rows, earlier, seed):
        earlier, limit = earlier.take(np.empty(0, int)), np.inf
        message = (
            "These good images score higher than those in training, so they alone set the threshold. If "
            "parts or camera have changed, a better mend is: fieldsight add DATA, then fit."
        )
        findings.append(Finding("good_images_changed", message))
    evidence = rows.followed_by(earlier)
    good = evidence.truth == GOOD
    suspects = np.flatnonzero((rows.truth == GOOD) & (rows.score > limit))
    findings += about_images(
        "suspect_good",
        "held out as good, but odd enough to be defective",
        rows.ids_of(suspects),
        "Look in the report.",
    )
    # Every score is as good as another here, and more of them give a tighter threshold.
    calibrator, policy, reasons = calibrate_scores(
        evidence, goal, 0 if len(earlier) else len(rows), seed, limit
    )
    if calibrator.curve:
        message = (
            f"Probabilities rest on {counted(int((~good).sum()), 'defect')}, and hold where about "
            f"{1 - good.mean():.0%} of images are defects."
        )
        findings.append(Finding("calibrated_on_defects", message))
    reasons = [reason for reason in reasons if reason.kind != "cross_fitted"]
    return Calibration(calibrator, policy, [*reasons, *findings], evidence)


def calibrate_scores(
    evidence: LabelledPredictions, goal: Goal, held_out: int, seed: int, suspect_above: float
) -> tuple[Calibrator, Policy, list[Finding]]:
    assert evidence.score is not None
    defective = evidence.truth == DEFECT
    # A defect among the good images must not bend the curve.
    scores = np.where(defective, evidence.score, np.minimum(evidence.score, suspect_above))
    calibrator = fit_curve(scores, defective)
    rows = calibrated(evidence, calibrator)
    return calibrator, *choose_score_policy(
        rows, goal, calibrator, held_out=held_out, seed=seed, suspect_above=suspect_above
    )


def refuse_defects_taken_as_good(card: Card, rows: LabelledPredictions, findings: list[Finding]) -> None:
    """A flat folder counts as good parts. If it holds defects, the threshold would rise until they pass."""
    flat = any(finding.kind == "flat_folder" for finding in findings)
    if (
        flat
        and rows.score is not None
        and (rows.truth == GOOD).all()
        and np.median(rows.score) >= card.policy.rules[0].threshold
    ):
        raise FieldsightError(
            f"DATA has no class folders, and {card.id} flags most of it, so it is unclear whether these are "
            f'good parts or defects. Put them in a subfolder of DATA called "{card.normal}", or "defect".'
        )


def _scores_higher(rows: LabelledPredictions, earlier: LabelledPredictions, seed: int) -> bool:
    """By Mann and Whitney's test on one good image of each group."""
    from scipy.stats import mannwhitneyu  # half a second to import, which a fit never needs

    new, old = (
        np.asarray(part.score)[one_per_group(np.flatnonzero(part.truth == GOOD), part.groups, seed)]
        for part in (rows, earlier)
    )
    return bool(len(new) and len(old) and mannwhitneyu(new, old, alternative="greater").pvalue < ALPHA)


def _stored(card: Card, classes: tuple[str, ...], seen: pl.DataFrame, column: str) -> LabelledPredictions:
    """Training images with their out-of-fold outputs. Those that a reviewer picked are no fair sample."""
    usable = np.isfinite(seen[column].to_numpy().reshape(len(seen), -1)).all(axis=1)
    if "from_review" in seen:
        usable &= ~seen["from_review"].fill_null(False).to_numpy()
    seen = seen.filter(usable)
    return labelled(card, classes, seen, seen[column].to_numpy(), seen["novelty"].to_numpy())


def _weights_at(card: Card, calibrator: Calibrator) -> tuple[float, ...] | None:
    """Class weights that pick the same classes at a new temperature.

    A hot temperature flattens probabilities, and fixed weights would then hand everything to a rare class.
    """
    old, new = (
        max(temperature, COLDEST) for temperature in (card.calibrator.temperature, calibrator.temperature)
    )
    return card.policy.weights and tuple(weight ** (old / new) for weight in card.policy.weights)
