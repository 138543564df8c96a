"""The confidence below which a person decides."""

from dataclasses import replace

import numpy as np

from fieldsight.decision.decide import decided, unfamiliar
from fieldsight.decision.evidence import Evidence
from fieldsight.decision.goal import Promise
from fieldsight.decision.policy import Policy
from fieldsight.stats.bounds import ALPHA, exact_lower_bound, misses_allowed, trials_needed

# The search for an accurate subset starts at these shares of the images, each with a third of the risk.
ACCURACY_STARTS = (0.15, 0.5, 0.85)


def with_auto_accuracy(policy: Policy, evidence: Evidence, target: float) -> Policy:
    """Fixed-sequence testing from a few starts (Angelopoulos and others, "Learn then Test", 2021)."""
    rows = decided(evidence.rows, policy)
    assert rows.confidence is not None
    alpha = ALPHA / len(ACCURACY_STARTS)
    needed = trials_needed(target, alpha)
    sample, cross_fitted = evidence.sample(np.ones(len(rows), bool), 3 * needed)
    familiar = sample[~unfamiliar(rows, policy)[sample]]
    sample = familiar if len(familiar) else sample
    order = sample[np.argsort(-rows.confidence[sample], kind="stable")]
    confidence, right = rows.confidence[order], np.cumsum((rows.truth == rows.choice)[order])
    # A threshold can only cut between different confidences.
    kept = np.searchsorted(
        -confidence, -confidence[np.linspace(0, len(order) - 1, 200).astype(int)], side="right"
    )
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
    bound = (
        target
        if certified
        else float(exact_lower_bound(right[kept[best] - 1], kept[best], ALPHA / len(kept)))
    )
    more = 0 if certified else max(0, needed - len(order))
    promise = Promise(
        "auto_accuracy",
        None,
        target,
        threshold,
        certified,
        min(bound, target),
        len(order),
        more,
        cross_fitted,
    )
    return replace(policy, uncertain_below=threshold, promises=(*policy.promises, promise))


def with_review_budget(policy: Policy, evidence: Evidence, budget: float) -> Policy:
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
