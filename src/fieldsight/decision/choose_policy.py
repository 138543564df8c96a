"""From a goal to a policy."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fieldsight.decision.class_rules import wanted_rules, with_rule
from fieldsight.decision.evidence import Evidence
from fieldsight.decision.explain import explain
from fieldsight.decision.goal import Goal, need_normal
from fieldsight.decision.novelty import novelty_limit
from fieldsight.decision.policy import Policy, Rule
from fieldsight.decision.review_rules import with_auto_accuracy, with_review_budget
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.ranking import rank
from fieldsight.tables.categories import MISSING, class_position, positions

EVERYTHING = -sys.float_info.max  # a threshold that every image reaches, and that JSON can hold
DEFAULT_FALSE_ALARMS = 0.05


def choose_policy(
    rows: LabelledPredictions,
    goal: Goal,
    *,
    weights: tuple[float, ...] | None = None,
    held_out: int | None = None,
    seed: int = 0,
) -> tuple[Policy, list[Finding]]:
    """Meet the goal on calibrated rows, of which any after the first `held_out` are out of fold.

    Where parts of the goal conflict, catching defects and being right come before false alarms and
    the review budget.
    """
    evidence = Evidence(rows, len(rows) if held_out is None else held_out, seed)
    _check_outputs(rows, goal)
    policy = Policy(
        weights,
        _costs(goal, rows.classes),
        unfamiliar_above=None if rows.novelty is None else novelty_limit(rows.novelty, rows.groups),
        goal=goal,
    )
    for kind, rule, target in wanted_rules(goal, rows):
        policy = with_rule(policy, evidence, kind, rule, target)
    policy = _with_remainder(policy, rows)
    if goal.auto_accuracy is not None:
        policy = with_auto_accuracy(policy, evidence, goal.auto_accuracy)
    if goal.review is not None:
        policy = with_review_budget(policy, evidence, goal.review)
    return policy, [finding for promise in policy.promises for finding in explain(promise, policy)]


def check_goal(goal: Goal, classes: Sequence[str], normal: int | None) -> None:
    """Refuse a goal that names no known class, before any long work."""
    _costs(goal, classes)
    for name in goal.recall:
        class_position(name, classes, "--recall")
    for option, share in (("--catch", goal.catch), ("--false-alarms", goal.false_alarms)):
        if share is not None:
            need_normal(normal, classes, option)


def _check_outputs(rows: LabelledPredictions, goal: Goal) -> None:
    check_goal(goal, rows.classes, rows.normal)
    if rows.probabilities is not None:
        return
    thresholds = goal.recall or goal.catch is not None or goal.false_alarms is not None
    actions = goal.review is not None or goal.auto_accuracy is not None
    if goal.cost or (thresholds and rows.score is None) or (actions and rows.confidence is None):
        raise FieldsightError(
            "This goal needs probabilities. Give prob.CLASS or logit.CLASS columns, or scores with both "
            "classes in the validation table."
        )


def _costs(goal: Goal, classes: Sequence[str]) -> tuple[tuple[int, int, float], ...]:
    costs = []
    for pair, amount in goal.cost.items():
        # A class's name may hold a colon too.
        cuts = [
            positions((pair[:at], pair[at + 1 :]), classes) for at, mark in enumerate(pair) if mark == ":"
        ]
        known = [cut for cut in cuts if MISSING not in cut]
        if not known:
            raise FieldsightError(
                f'--cost "{pair}" is not TRUE:PREDICTED with two of the classes {", ".join(classes[:12])}.'
            )
        costs.append((known[0][0], known[0][1], amount))
    return tuple(costs)


def _with_remainder(policy: Policy, rows: LabelledPredictions) -> Policy:
    """Decide the images that no rule claims, where their best class is not the answer."""
    if policy.costs:
        return policy
    kinds = [promise.kind for promise in policy.promises]
    if kinds == ["false_alarms"] or (rows.score is not None and kinds):
        # A false-alarm budget is there to be spent, and a score has no best class of its own.
        first = policy.rules[0]
        return replace(policy, otherwise=Rule(first.label, not first.against, EVERYTHING))
    if rows.score is None:
        return policy
    assert rows.positive is not None
    positive = rows.truth == rows.positive
    if positive.all():
        raise FieldsightError("A threshold needs validation rows outside the positive class, or --recall.")
    if not positive.any():
        default = Goal(false_alarms=DEFAULT_FALSE_ALARMS)
        return replace(choose_policy(replace(rows, normal=1 - rows.positive), default)[0], goal=policy.goal)
    ranking = rank(rows.score, positive)
    best = np.argmax(ranking.true_positives / positive.sum() - ranking.false_positives / (~positive).sum())
    rule = Rule(rows.positive, False, float(ranking.thresholds[best]))
    return replace(policy, rules=(rule,), otherwise=Rule(rows.positive, True, EVERYTHING))
