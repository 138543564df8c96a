"""Thresholds for recall and false alarms.

A threshold is an order statistic of one seeded image per group. If k of n independent images fall
short of it, the binomial bound says exactly what share of images from new groups will reach it.
"""

import sys
from dataclasses import replace

import numpy as np

from fieldsight.decision.evidence import Evidence
from fieldsight.decision.goal import Goal, Promise, PromiseKind
from fieldsight.decision.policy import Policy, Rule
from fieldsight.errors import FieldsightError
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.bounds import exact_lower_bound, misses_allowed, trials_needed
from fieldsight.tables.categories import class_position


def wanted_rules(goal: Goal, rows: LabelledPredictions) -> list[tuple[PromiseKind, Rule, float]]:
    """The rules that the goal calls for, in order of precedence, each with the share that it must claim."""
    recalls = [(class_position(name, rows.classes, "--recall"), share) for name, share in goal.recall.items()]
    wanted: list[tuple[PromiseKind, Rule, float]] = [
        ("recall", Rule(label, False, 0), share) for label, share in recalls
    ]
    if rows.normal is not None and goal.catch is not None:
        wanted.append(("catch", Rule(rows.normal, True, 0), goal.catch))
    if rows.normal is not None and goal.false_alarms is not None:
        wanted.append(("false_alarms", Rule(rows.normal, False, 0), 1 - goal.false_alarms))
    return sorted(wanted, key=lambda entry: entry[1].label == rows.normal and not entry[1].against)


def with_rule(policy: Policy, evidence: Evidence, kind: PromiseKind, rule: Rule, share: float) -> Policy:
    rows = evidence.rows
    concerned = (rows.truth == rule.label) != rule.against
    sample, cross_fitted = evidence.sample(concerned, trials_needed(share))
    if not len(sample):
        what = "defect" if rule.against else f'"{rows.classes[rule.label]}" image'
        raise FieldsightError(
            f"--{kind.replace('_', '-')} cannot be set: validation holds no {what}. It needs "
            f"{trials_needed(share)} groups with one."
        )
    values = rule.evidence(rows.probabilities, rows.score, rows.positive).astype(float)
    own = values.copy()
    for earlier in reversed(policy.rules):
        taken = earlier.evidence(rows.probabilities, rows.score, rows.positive) >= earlier.threshold
        # An earlier rule's images count for this one only if they are sure to get a class that it accepts.
        accepted = earlier.label == rule.label if earlier.against == rule.against else False
        accepted |= rule.against and not earlier.against and earlier.label != rule.label
        values[taken] = np.inf if accepted else -np.inf
    misses = misses_allowed(len(sample), share)
    threshold = float(np.sort(values[sample])[misses]) if misses >= 0 else float(values[concerned].min())
    if threshold == -np.inf:  # earlier rules take too many, so keep all that is left
        threshold = float(own[concerned & (values > -np.inf)].min(initial=sys.float_info.max))
    threshold = min(threshold, sys.float_info.max)
    reached = int(np.count_nonzero(values[sample] >= threshold))
    if misses >= 0:
        reached = min(reached, len(sample) - misses)  # ties at the threshold add no evidence
    bound = float(exact_lower_bound(reached, len(sample)))
    rule = replace(rule, threshold=threshold)
    shown = 1 - threshold if kind == "false_alarms" else threshold
    promise = Promise(
        kind,
        rows.classes[rule.label] if kind == "recall" else None,
        round(1 - share, 12) if kind == "false_alarms" else share,
        shown if rows.score is None else rule.on_score_scale(rows.positive),
        certified=misses >= 0 and reached >= len(sample) - misses,
        bound=1 - bound if kind == "false_alarms" else bound,
        groups=len(sample),
        more_needed=max(0, trials_needed(share) - len(sample)),
        cross_fitted=cross_fitted,
    )
    return replace(policy, rules=(*policy.rules, rule), promises=(*policy.promises, promise))
