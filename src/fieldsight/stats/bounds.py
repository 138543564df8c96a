"""Exact and score bounds on a share, and the evidence that a promise needs."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fieldsight.arrays import Floats

ALPHA = 0.05
Z = 1.959963984540054
# Wilson's interval covers too little this close to 0 or 1 (Brown, Cai and DasGupta, 2001).
EXACT_BELOW_COUNT = 3.5


def exact_lower_bound(successes: ArrayLike, trials: ArrayLike, alpha: float = ALPHA) -> Floats:
    """Clopper and Pearson's one-sided bound. Counts may be fractional."""
    hits, total = np.asarray(successes, float), np.asarray(trials, float)
    return np.where(hits > 0, special.betaincinv(np.maximum(hits, 1e-12), total - hits + 1, alpha), 0.0)


def share_interval(share: ArrayLike, trials: ArrayLike) -> tuple[Floats, Floats]:
    """Wilson's 95% interval, with the exact bound on a side that few outcomes support."""
    value, total = np.clip(np.asarray(share, float), 0, 1), np.asarray(trials, float)
    return _lower_end(value, total), 1 - _lower_end(1 - value, total)


def _lower_end(share: Floats, trials: Floats) -> Floats:
    spread = Z * np.sqrt(share * (1 - share) / trials + Z**2 / (4 * trials**2))
    wilson = (share + Z**2 / (2 * trials) - spread) / (1 + Z**2 / trials)
    hits = share * trials
    few = np.minimum(wilson, exact_lower_bound(hits, trials))
    unanimous = exact_lower_bound(hits, trials, ALPHA / 2)
    return np.clip(np.select([share == 1, hits < EXACT_BELOW_COUNT], [unanimous, few], wilson), 0, share)


def student(groups: ArrayLike) -> Floats:
    """The 97.5% point of Student's t, for a variance that was estimated from this many groups."""
    return special.stdtrit(np.maximum(np.asarray(groups, float) - 1, 1), 1 - ALPHA / 2)


def trials_needed(share: float, alpha: float = ALPHA) -> int:
    """The fewest independent successes in a row that certify a share: 29 for 0.9, 59 for 0.95."""
    return math.ceil(math.log(alpha) / math.log(share))


def misses_allowed(trials: int, share: float) -> int:
    """The most misses that still certify a share at 95%, or -1 if the trials are too few."""
    return int(np.count_nonzero(special.bdtr(np.arange(trials), trials, 1 - share) <= ALPHA)) - 1


def holm(p_values: Floats) -> Floats:
    """P-values adjusted for their number, by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def fisher_p_value(hits: int, trials: int, other_hits: int, other_trials: int) -> float:
    """Twice the smaller tail of Fisher's exact test that two shares are equal."""
    all_hits = hits + other_hits
    possible = np.arange(max(0, all_hits - other_trials), min(trials, all_hits) + 1)
    cells = (possible, trials - possible, all_hits - possible, other_trials - all_hits + possible)
    chances = special.softmax(-sum(special.gammaln(cell + 1) for cell in cells))
    return float(min(1, 2 * chances[possible <= hits].sum(), 2 * chances[possible >= hits].sum()))
