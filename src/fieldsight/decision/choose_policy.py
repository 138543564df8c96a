"""Thresholds that come with evidence.

A threshold is an order statistic of one seeded image per group. If k of n independent images fall
short of it, the binomial bound says exactly what share of images from new groups will reach it.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldsight.arrays import Bools, Ints
from fieldsight.decision.goal import Goal, Promise, PromiseKind, need_normal
from fieldsight.decision.policy import Policy, Rule
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, counted
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.bounds import ALPHA, exact_lower_bound, misses_allowed, trials_needed
from fieldsight.stats.components import one_per_group
from fieldsight.stats.ranking import rank
from fieldsight.tables.categories import MISSING, class_position, positions

EVERYTHING = -sys.float_info.max  # a threshold that every image reaches, and that JSON can hold
DEFAULT_FALSE_ALARMS = 0.05
UNFAMILIAR_SHARE = 0.01  # of held-out images of the model's own kind
# The search for an accurate subset starts at these shares of the images, each with a third of the risk.
ACCURACY_STARTS = (0.15, 0.5, 0.85)


@dataclass(frozen=True)
class _Evidence:
    rows: LabelledPredictions
    held_out: int  # the first rows are validation's; the rest are out of fold
    seed: int

    def sample(self, among: Bools, needed: int) -> tuple[Ints, bool]:
        """One row per group, from validation alone if it has enough, and whether it had not."""
        rows = np.flatnonzero(among)
        sample = one_per_group(rows[rows < self.held_out], self.rows.groups, self.seed)
        if len(sample) >= needed or rows.max(initial=-1) < self.held_out:
            return sample, False
        return one_per_group(rows, self.rows.groups, self.seed), True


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
    evidence = _Evidence(rows, len(rows) if held_out is None else held_out, seed)
    _check_outputs(rows, goal)
    policy = Policy(weights, _costs(goal, rows.classes), unfamiliar_above=_novelty_limit(rows), goal=goal)
    for kind, rule, target in _wanted_rules(goal, rows):
        policy = _with_rule(policy, evidence, kind, rule, target)
    policy = _with_remainder(policy, rows)
    if goal.auto_accuracy is not None:
        policy = _with_auto_accuracy(policy, evidence, goal.auto_accuracy)
    if goal.review is not None:
        policy = _with_review_budget(policy, evidence, goal.review)
    return policy, [finding for promise in policy.promises for finding in _explain(promise, policy)]


def decided(rows: LabelledPredictions, policy: Policy) -> LabelledPredictions:
    """The rows with the policy's class, confidence and action."""
    if rows.probabilities is not None or rows.score is not None:
        rows = replace(rows, choice=policy.choose(rows.probabilities, rows.score, rows.positive))
    if rows.probabilities is not None:
        rows = replace(rows, confidence=rows.probabilities[np.arange(len(rows)), rows.choice])
    if rows.confidence is None:
        return rows
    unfamiliar = _unfamiliar(rows, policy)
    uncertain = policy.is_uncertain(rows.confidence) & ~unfamiliar
    return replace(rows, uncertain=uncertain, review=uncertain | unfamiliar)


def _unfamiliar(rows: LabelledPredictions, policy: Policy) -> Bools:
    return np.zeros(len(rows), bool) if rows.novelty is None else policy.is_unfamiliar(rows.novelty)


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


def _novelty_limit(rows: LabelledPredictions) -> float | None:
    return None if rows.novelty is None else float(np.quantile(rows.novelty, 1 - UNFAMILIAR_SHARE, method="higher"))


def _costs(goal: Goal, classes: Sequence[str]) -> tuple[tuple[int, int, float], ...]:
    costs = []
    for pair, amount in goal.cost.items():
        # A class's name may hold a colon too.
        cuts = [positions((pair[:at], pair[at + 1 :]), classes) for at, mark in enumerate(pair) if mark == ":"]
        known = [cut for cut in cuts if MISSING not in cut]
        if not known:
            raise FieldsightError(f'--cost "{pair}" is not TRUE:PREDICTED with two of the classes {", ".join(classes[:12])}.')
        costs.append((known[0][0], known[0][1], amount))
    return tuple(costs)


def _wanted_rules(goal: Goal, rows: LabelledPredictions) -> list[tuple[PromiseKind, Rule, float]]:
    """The rules that the goal calls for, in order of precedence, each with the share that it must claim."""
    recalls = [(class_position(name, rows.classes, "--recall"), share) for name, share in goal.recall.items()]
    wanted: list[tuple[PromiseKind, Rule, float]] = [("recall", Rule(label, False, 0), share) for label, share in recalls]
    if rows.normal is not None and goal.catch is not None:
        wanted.append(("catch", Rule(rows.normal, True, 0), goal.catch))
    if rows.normal is not None and goal.false_alarms is not None:
        wanted.append(("false_alarms", Rule(rows.normal, False, 0), 1 - goal.false_alarms))
    return sorted(wanted, key=lambda entry: entry[1].label == rows.normal and not entry[1].against)


def _with_rule(policy: Policy, evidence: _Evidence, kind: PromiseKind, rule: Rule, share: float) -> Policy:
    rows = evidence.rows
    concerned = (rows.truth == rule.label) != rule.against
    sample, cross_fitted = evidence.sample(concerned, trials_needed(share))
    if not len(sample):
        what = "defect" if rule.against else f'"{rows.classes[rule.label]}" image'
        raise FieldsightError(
            f"--{kind.replace('_', '-')} cannot be set: validation holds no {what}. It needs {trials_needed(share)} groups with one."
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


def _with_auto_accuracy(policy: Policy, evidence: _Evidence, target: float) -> Policy:
    """Fixed-sequence testing from a few starting points (Angelopoulos and others, "Learn then Test", 2021)."""
    rows = decided(evidence.rows, policy)
    assert rows.confidence is not None
    alpha = ALPHA / len(ACCURACY_STARTS)
    needed = trials_needed(target, alpha)
    sample, cross_fitted = evidence.sample(np.ones(len(rows), bool), 3 * needed)
    familiar = sample[~_unfamiliar(rows, policy)[sample]]
    sample = familiar if len(familiar) else sample
    order = sample[np.argsort(-rows.confidence[sample], kind="stable")]
    confidence, right = rows.confidence[order], np.cumsum((rows.choice == rows.truth)[order])
    # A threshold can only cut between different confidences.
    kept = np.searchsorted(-confidence, -confidence[np.linspace(0, len(order) - 1, 200).astype(int)], side="right")
    kept = np.unique(kept)
    bounds = exact_lower_bound(right[kept - 1], kept, alpha)
    passed = np.append(bounds >= target, False)
    best = None
    for start in np.searchsorted(kept, np.maximum(np.array(ACCURACY_STARTS) * len(order), needed)):
        if passed[start]:
            best = int(start + np.argmin(passed[start:]) - 1)
    certified = best is not None
    if best is None:
        # The most careful choice that still decides something: as far as the evidence is accurate enough.
        best = int(np.argmax(np.where(right[kept - 1] / kept >= target, bounds, -1)))
    threshold = float(confidence[kept[best] - 1])
    if not certified and right[kept[best] - 1] / kept[best] < target:
        threshold = float(np.nextafter(1, 2))
    # Only the tested sequences carry a guarantee; elsewhere the bound must allow for every cut.
    bound = target if certified else float(exact_lower_bound(right[kept[best] - 1], kept[best], ALPHA / len(kept)))
    more = 0 if certified else max(0, needed - len(order))
    promise = Promise("auto_accuracy", None, target, threshold, certified, min(bound, target), len(order), more, cross_fitted)
    return replace(policy, uncertain_below=threshold, promises=(*policy.promises, promise))


def _with_review_budget(policy: Policy, evidence: _Evidence, budget: float) -> Policy:
    confidence = decided(evidence.rows, policy).confidence
    assert confidence is not None
    needed = trials_needed(1 - budget) if budget else 0
    sample, cross_fitted = evidence.sample(np.ones(len(confidence), bool), needed)
    allowed = misses_allowed(len(sample), 1 - budget) if budget else -1
    # Reviewing nothing keeps any budget, however little evidence there is.
    threshold, bound = 0.0, 0.0
    if allowed >= 0:
        threshold, bound = float(np.sort(confidence[sample])[allowed]), _most(allowed, len(sample))
    certified = True
    if policy.goal.auto_accuracy is not None:
        certified = policy.uncertain_below <= threshold
        threshold = policy.uncertain_below
        bound = _most(int(np.count_nonzero(confidence[sample] < threshold)), len(sample))
    more = 0 if certified else max(0, needed - len(sample))
    promise = Promise("review", None, budget, threshold, certified, bound, len(sample), more, cross_fitted)
    return replace(policy, uncertain_below=threshold, promises=(*policy.promises, promise))


def _most(count: int, trials: int) -> float:
    return 1 - float(exact_lower_bound(trials - count, trials))


def _explain(promise: Promise, policy: Policy) -> list[Finding]:
    asked, supported = promise.claim(promise.target), promise.claim(promise.bound)
    groups = counted(promise.groups, "group")
    findings = []
    if promise.cross_fitted:
        message = (
            f"Validation alone has too few groups to show that {asked}, so the evidence ({groups}) is "
            "cross-fitted: it includes training images, each scored by a head that never saw its group."
        )
        findings.append(Finding("cross_fitted", message))
    if promise.certified:
        return findings
    if promise.more_needed:
        message = (
            f"Not certified that {asked}. With the most careful threshold, {groups} certify only that "
            f"{supported}. Collect {counted(promise.more_needed, 'more group')}, then run recalibrate."
        )
        return [*findings, Finding("too_little_evidence", message)]
    if promise.kind == "auto_accuracy":
        message = (
            f"Not certified that {asked}: even the most confident of {groups} are too few or too often "
            "wrong. Lower --auto-accuracy, or add data."
        )
        return [*findings, Finding("goal_out_of_reach", message)]
    earlier = policy.promises[: policy.promises.index(promise)]
    rivals = [other for other in earlier if (other.kind == "auto_accuracy") == (promise.kind == "review")]
    message = (
        f"The goals conflict. Making sure that {' and '.join(other.claim(other.target) for other in rivals)} "
        f"comes first, and leaves only that {supported}, where the goal was that {asked}. "
        "Ease one goal, or improve the model."
    )
    return [*findings, Finding("goals_conflict", message)]
