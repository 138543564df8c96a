"""A detector's policy: one threshold on its score, and a band around it that goes to review."""

import math
from dataclasses import replace

import numpy as np

from fieldsight.arrays import Floats
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.choose_policy import DEFAULT_FALSE_ALARMS, EVERYTHING, choose_policy
from fieldsight.decision.evidence import Evidence
from fieldsight.decision.explain import explain
from fieldsight.decision.goal import Goal, Promise
from fieldsight.decision.novelty import novelty_limit
from fieldsight.decision.policy import Policy, Rule
from fieldsight.decision.review_rules import with_auto_accuracy, with_review_budget
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.bounds import exact_lower_bound

GOOD, DEFECT = 0, 1
BAND = 0.5  # on each side of the threshold, in standard deviations of good scores
# Times a classifier's limit. A large defect moves an image too, and should be
# rejected without a person.
UNFAMILIAR_MARGIN = 3.0
HIGHEST_SCORE = 1e9


def require_defects(goal: Goal, normal: str) -> None:
    """Refuse the goals that cannot be set on good images alone."""
    stated = {
        "--catch": goal.catch,
        "--recall": set(goal.recall) - {normal},
        "--cost": goal.cost,
        "--auto-accuracy": goal.auto_accuracy,
    }
    for option, value in stated.items():
        if value:
            raise FieldsightError(
                f"{option} needs labelled defects, and this detector has seen none outside the test set. "
                f"Use --false-alarms, or give it some: fieldsight recalibrate DATA {option} ..."
            )


def choose_score_policy(
    rows: LabelledPredictions,
    goal: Goal,
    calibrator: Calibrator,
    *,
    held_out: int,
    seed: int,
    suspect_above: float = math.inf,
) -> tuple[Policy, list[Finding]]:
    """As `choose_policy`. False alarms are always promised, and recall once there are defects.

    Good images above `suspect_above` may be defects, but count as good in every promise. They cannot lift
    the default threshold, and under a stated rate all that scores as high goes to review.
    """
    assert rows.score is not None and rows.novelty is not None
    good = rows.truth == GOOD
    if good.all():
        require_defects(goal, rows.classes[GOOD])
    by_default = not (goal.false_alarms or goal.cost or rows.classes[GOOD] in goal.recall)
    classes_only = replace(
        goal,
        false_alarms=DEFAULT_FALSE_ALARMS if by_default else goal.false_alarms,
        review=None,
        auto_accuracy=None,
    )
    policy = choose_policy(rows, classes_only, held_out=held_out, seed=seed)[0]
    if not policy.costs:  # what no promise claims as good is flagged
        policy = replace(policy, otherwise=Rule(DEFECT, False, EVERYTHING))
    evidence, wanted = Evidence(rows, held_out, seed), _lowest_flagged(policy, calibrator)
    threshold = min(wanted, suspect_above) if by_default else wanted
    promises, findings = _promises_at(policy, evidence, threshold, by_default, capped=threshold < wanted)
    if not good.all() and goal.catch is None and rows.classes[DEFECT] not in goal.recall:
        promises += _recall_shown(evidence, threshold)
    typical, high = np.quantile(rows.score[good], (0.5, 0.8413))
    reach = BAND * float(high - typical)
    policy = replace(
        policy,
        rules=(Rule(DEFECT, False, threshold),),
        otherwise=Rule(GOOD, False, EVERYTHING),
        near=(min(threshold - reach, suspect_above), threshold + reach),
        unfamiliar_above=UNFAMILIAR_MARGIN * novelty_limit(rows.novelty[good], rows.groups[good]),
        goal=goal,
        promises=tuple(promises),
    )
    if goal.auto_accuracy is not None:
        policy = with_auto_accuracy(replace(policy, near=None), evidence, goal.auto_accuracy)
    if goal.review is not None:
        policy = _with_budget(policy, evidence, goal.review, threshold)
    for promise in policy.promises[len(promises) :]:
        findings += explain(promise, policy)
    return policy, findings


def _promises_at(
    policy: Policy, evidence: Evidence, threshold: float, by_default: bool, *, capped: bool
) -> tuple[list[Promise], list[Finding]]:
    promises, findings = [], []
    for promise in policy.promises:
        about_alarms = promise.kind == "false_alarms"
        kept = replace(promise, threshold=threshold, stated=not (by_default and about_alarms))
        if capped and about_alarms:
            kept = _false_alarms_shown(kept, evidence, threshold)
            message = (
                "Some good images may be defects, so the threshold stays below them. Counting them as good, "
                f"{kept.claim(kept.bound)}. Move them out and fit again, or state --false-alarms."
            )
            findings.append(Finding("threshold_below_suspects", message))
        else:
            findings += explain(promise, policy)
        promises.append(kept)
    return promises, findings


def _lowest_flagged(policy: Policy, calibrator: Calibrator) -> float:
    low, high = 0.0, HIGHEST_SCORE
    while low < (middle := (low + high) / 2) < high:
        score = np.array([middle])
        flagged = policy.choose(calibrator.of_scores(score), score, DEFECT)[0] == DEFECT
        low, high = (low, middle) if flagged else (middle, high)
    return high


def _false_alarms_shown(promise: Promise, evidence: Evidence, threshold: float) -> Promise:
    sample = evidence.sample(evidence.rows.truth == GOOD, len(evidence.rows))[0]
    passed = np.count_nonzero(np.asarray(evidence.rows.score)[sample] < threshold)
    return replace(
        promise, certified=False, bound=1 - float(exact_lower_bound(passed, len(sample))), groups=len(sample)
    )


def _recall_shown(evidence: Evidence, threshold: float) -> list[Promise]:
    """What the defects certify at a threshold that they had no part in."""
    sample, cross_fitted = evidence.sample(evidence.rows.truth == DEFECT, len(evidence.rows))
    bound = float(
        exact_lower_bound(np.count_nonzero(np.asarray(evidence.rows.score)[sample] >= threshold), len(sample))
    )
    target = math.floor(100 * bound) / 100
    return (
        [Promise("catch", None, target, threshold, True, bound, len(sample), 0, cross_fitted, False)]
        if target
        else []
    )


def _with_budget(policy: Policy, evidence: Evidence, budget: float, threshold: float) -> Policy:
    if evidence.rows.probabilities is not None:
        return with_review_budget(replace(policy, near=None), evidence, budget)
    # With no probability, the distance from the threshold stands in for confidence.
    distance: Floats = np.abs(np.asarray(evidence.rows.score) - threshold)
    budgeted = with_review_budget(
        policy, replace(evidence, rows=replace(evidence.rows, confidence=distance)), budget
    )
    reach = budgeted.uncertain_below
    return replace(policy, near=(threshold - reach, threshold + reach), promises=budgeted.promises)
