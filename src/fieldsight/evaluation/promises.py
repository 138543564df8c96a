"""Whether a policy's promises held, and what its alarms are worth in the field."""

import math
from collections.abc import Mapping

import numpy as np

from fieldsight.arrays import Bools
from fieldsight.decision.goal import Goal, Promise, check_share
from fieldsight.decision.policy import Policy
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.metrics import Measurement
from fieldsight.evaluation.results import FieldPrecision, GoalResult, PromiseResult
from fieldsight.findings import Finding
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.estimates import Estimate, estimate
from fieldsight.stats.resampling import Resampler
from fieldsight.stats.shares import share
from fieldsight.tables.categories import class_position

# The share of defects of any class, or each class's share.
Prevalence = float | Mapping[str, float] | None


def judge_goal(
    policy: Policy, rows: LabelledPredictions, found: Measurement
) -> tuple[GoalResult | None, list[Finding]]:
    if not policy.goal and not policy.promises:
        return None, []
    results = tuple(_judge(promise, rows, found) for promise in policy.promises)
    # Of a detector's own promises, only the first stands in for a goal.
    binding = [result for result in results if result.promise.stated] if policy.goal else list(results[:1])
    outcomes = [result.met for result in binding]
    goal = GoalResult(
        **vars(policy.goal or Goal(false_alarms=results[0].promise.target)),
        threshold=results[0].promise.threshold if results else _cost_threshold(policy, rows),
        certified=all(result.promise.certified for result in binding),
        met=False if False in outcomes else None if None in outcomes else True,
        more_needed=max((result.promise.more_needed for result in binding), default=0),
        promises=results,
        stated=bool(policy.goal),
    )
    return goal, [_shortfall(result) for result in results if not result.met]


def field_precision(
    rows: LabelledPredictions, resampler: Resampler, prevalence: Prevalence
) -> list[FieldPrecision]:
    if prevalence is None:
        return []
    if rows.choice is None:
        raise FieldsightError(
            "--prevalence needs decisions. Pass --validation, so that a threshold can be set."
        )
    if isinstance(prevalence, Mapping):
        labels = {
            class_position(name, rows.classes, "--prevalence"): value for name, value in prevalence.items()
        }
    elif rows.normal is not None and len(rows.classes) > 2:
        return [
            _precision(
                "any defect", prevalence, rows.truth != rows.normal, rows.choice != rows.normal, resampler
            )
        ]
    elif rows.positive is not None:
        labels = {rows.positive: prevalence}
    else:
        raise FieldsightError("--prevalence needs a class, as CLASS=SHARE, or --normal to name the good one.")
    return [
        _precision(rows.classes[label], value, rows.truth == label, rows.choice == label, resampler)
        for label, value in labels.items()
    ]


def _judge(promise: Promise, rows: LabelledPredictions, found: Measurement) -> PromiseResult:
    if promise.label is not None:
        measured = found.by_class["recall"][rows.classes.index(promise.label)].estimate
    elif promise.kind == "catch":
        escapes = found.overall["escape_rate"].estimate
        measured = Estimate(
            *(None if end is None else 1 - end for end in (escapes.value, escapes.high, escapes.low))
        )
    else:
        name = {"false_alarms": "false_alarm_rate", "review": "uncertain_rate"}.get(
            promise.kind, promise.kind
        )
        measured = found.overall[name].estimate
    if measured.value is None:
        return PromiseResult(promise, measured, None)
    slack = promise.target - measured.value if promise.is_ceiling else measured.value - promise.target
    return PromiseResult(promise, measured, slack >= -1e-12)


def _shortfall(result: PromiseResult) -> Finding:
    claim, measured = result.promise.claim(result.promise.target), result.measured
    if measured.low is None or measured.high is None:
        return Finding(
            "promise_unchecked", f"These images cannot show whether {claim}: none is of that kind."
        )
    by_chance = measured.low <= result.promise.target <= measured.high
    verdict = (
        "A gap of this size can be chance."
        if by_chance
        else "That is more than chance: recalibrate on images like these."
    )
    return Finding("goal_missed", f"The goal that {claim} was not met: the figure is {measured}. {verdict}")


def _cost_threshold(policy: Policy, rows: LabelledPredictions) -> float | None:
    """Of two classes, where the positive one becomes the cheaper answer."""
    if len(rows.classes) != 2 or rows.positive is None or rows.probabilities is None:
        return None
    costs, positive, negative = policy.cost_matrix(2), rows.positive, 1 - rows.positive
    alarm, miss = (
        costs[negative, positive] - costs[negative, negative],
        costs[positive, negative] - costs[positive, positive],
    )
    if alarm <= 0 or miss <= 0:
        return None
    if rows.score is None:
        return float(alarm / (alarm + miss))
    flagged = rows.score[rows.choice == positive]
    return float(flagged.min()) if len(flagged) else None


def _precision(
    label: str, prevalence: float, truly: Bools, flagged: Bools, resampler: Resampler
) -> FieldPrecision:
    """Bayes' rule, with the two rates' intervals combined on a log scale (Zou and Donner, 2008)."""
    odds = check_share(prevalence, "--prevalence") / (1 - prevalence)
    rates = (share(resampler, flagged, truly).estimate, share(resampler, flagged, ~truly).estimate)
    (hit, hit_low, hit_high), (alarm, alarm_low, alarm_high) = np.array(
        [[r.value, r.low, r.high] for r in rates], float
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = np.array([hit / alarm, hit_low / alarm_high, hit_high / alarm_low])
        if hit > 0 and alarm > 0:
            ends[1] = ends[0] / math.exp(math.hypot(np.log(hit / hit_low), np.log(alarm_high / alarm)))
            ends[2] = ends[0] * math.exp(math.hypot(np.log(hit_high / hit), np.log(alarm / alarm_low)))
        value, low, high = 1 / (1 + 1 / (odds * ends))
    return FieldPrecision(label, prevalence, estimate(value, low, high))
