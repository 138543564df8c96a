"""Figures with 95% intervals that count groups, for each kind of figure."""

import math
from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.stats.bounds import ALPHA, Z, share_interval, student
from fieldsight.stats.resampling import Resampler, ratio, spread

ECE_BINS = 15
# How many groups' worth of weight goes to the worst case, in which a group's images all share one
# outcome. Set by simulation: with none, a few lucky groups give an interval that is far too narrow.
PRIOR_GROUPS = 0.5
UNSEEN_AREA = 0.03


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval. Each is None where undefined."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        return f"{self.value:.3f}" + ("" if self.low is None else f" ({self.low:.3f} to {self.high:.3f})")


@dataclass(frozen=True)
class Figure:
    """An estimate with what a paired comparison needs: its value in each resample."""

    estimate: Estimate
    replicates: Floats
    groups: float  # how many groups it rests on


UNDEFINED = Figure(Estimate(), np.empty(0), 0)


def estimate(value: float, low: float, high: float) -> Estimate:
    if math.isnan(value):
        return Estimate()
    if math.isnan(low) or math.isnan(high):
        return Estimate(float(value))
    return Estimate(float(value), float(min(low, value)), float(max(high, value)))


@dataclass(frozen=True)
class Shares:
    """The share of hits in each of several cells, such as recall by class."""

    values: Floats
    replicates: Floats  # (resamples, cells)
    groups: Ints
    trials: Floats  # how many independent images would say as much

    def figures(self) -> list[Figure]:
        low, high = share_interval(self.values, self.trials)
        return [
            Figure(estimate(value, low[cell], high[cell]), self.replicates[:, cell], float(self.groups[cell]))
            for cell, value in enumerate(self.values)
        ]

    def macro(self) -> Figure:
        """The mean over the cells where the share is defined."""
        defined = ~np.isnan(self.values)
        if not defined.any():
            return UNDEFINED
        values, trials, replicates = self.values[defined], self.trials[defined], self.replicates[:, defined]
        # A cell that a resample lacks keeps its value, so that rare cells do not shift the mean.
        replicates = np.where(np.isnan(replicates), values, replicates)
        means = replicates.mean(axis=1)
        # Half a hit and half a miss keep a cell of 3 in 3 from claiming no variance at all.
        pull = 1 / math.sqrt(len(values))
        smoothed = (values * trials + pull) / (trials + 2 * pull)
        unseen = np.maximum(smoothed * (1 - smoothed) / (trials + 2 * pull) - spread(replicates), 0)
        variance = float(spread(means) + unseen.sum() / len(values) ** 2)
        groups = len(values) ** 2 / np.sum(1 / self.groups[defined])
        value = float(values.mean())
        unanimous_trials = len(values) ** 2 / np.sum(1 / trials)
        total = value * (1 - value) / variance if 0 < value < 1 else unanimous_trials
        return Figure(estimate(value, *map(float, share_interval(value, total))), means, float(groups))


def shares(resampler: Resampler, hit: Bools, cells: Ints, cell_count: int) -> Shares:
    hits = resampler.unit_sums_by(cells, cell_count, hit.astype(float))
    totals = resampler.unit_sums_by(cells, cell_count)
    images = totals.sum(axis=0)
    values = ratio(hits.sum(axis=0), images)
    replicates = ratio(resampler.resample(hits), resampler.resample(totals))
    groups = resampler.groups_in(cells, cell_count)
    if resampler.independent:
        return Shares(values, replicates, groups, np.maximum(images, 1))
    # Korn and Graubard (1998): divide the images by the design effect that the bootstrap shows.
    worst = np.maximum(images, 1) / np.maximum(groups, 1)
    variance = spread(replicates) * (student(groups) / Z) ** 2
    seen = np.nan_to_num(ratio(variance * images, values * (1 - values)))
    with_outcome = [resampler.groups_in(cells, cell_count, np.flatnonzero(rows)) for rows in (hit, ~hit)]
    informative = np.minimum(np.minimum(*with_outcome), np.maximum(groups - 1, 0))
    effect = (informative * seen + PRIOR_GROUPS * worst) / (informative + PRIOR_GROUPS)
    effect = np.where(worst == 1, 1, np.maximum(effect, 1))
    return Shares(values, replicates, groups, np.maximum(images / effect, 1))


def share(resampler: Resampler, hit: Bools, among: Bools | None = None) -> Figure:
    cells = np.zeros(len(hit), np.int64) if among is None else (~among).astype(np.int64)
    return shares(resampler, hit, cells, 2).figures()[0]


def f1_shares(resampler: Resampler, truth: Ints, choice: Ints, recall: Shares, precision: Shares) -> Shares:
    """F1 by class. Its interval treats it as a share, with as many trials as its variance implies."""
    classes = len(recall.values)
    doubled = 2 * resampler.unit_sums_by(truth, classes, (truth == choice).astype(float))
    totals = resampler.unit_sums_by(truth, classes) + resampler.unit_sums_by(choice, classes)
    values = ratio(doubled.sum(axis=0), totals.sum(axis=0))
    replicates = ratio(resampler.resample(doubled), resampler.resample(totals))
    groups = np.maximum(recall.groups, precision.groups)
    implied = ratio(values * (1 - values), spread(replicates) * (student(groups) / Z) ** 2)
    fallback = np.maximum(recall.trials, precision.trials)
    trials = np.where(implied > 0, np.minimum(implied, recall.trials + precision.trials), fallback)
    return Shares(values, replicates, groups, np.maximum(trials, 1))


def area(areas: Floats, deviations: Floats, groups: Ints) -> Figure:
    """The mean of some classes' areas under a curve, given their deviations in each resample."""
    value, shifts = float(areas.mean()), deviations.mean(axis=1)
    support = len(areas) ** 2 / float(np.sum(1 / groups))
    # A small sample often lacks the rare hard case that would pull the area down.
    unseen = UNSEEN_AREA * float(np.sum(1 / groups.astype(float) ** 2)) / len(areas) ** 2.5
    variance = float(spread(shifts)) * float(student(support) / Z) ** 2 + unseen
    trials = value * (1 - value) / variance if 1e-12 < value < 1 - 1e-12 else support
    low, high = share_interval(value, max(trials, support))
    return Figure(estimate(value, float(low), float(high)), value + shifts, support)


def mean(resampler: Resampler, values: Floats, limits: tuple[float, float]) -> Figure:
    """The mean of values that lie within `limits`, by the studentised bootstrap, which follows skew."""
    value = float(values.mean())
    sums, counts = resampler.unit_sums(values - value), resampler.unit_sums()
    total, size, squares, cross, size_squares = resampler.resample(
        np.column_stack([sums, counts, sums**2, sums * counts, counts**2])
    ).T
    shift = total / size
    error = math.sqrt(float(sums @ sums)) / len(values)
    errors = np.sqrt(np.maximum(squares - 2 * shift * cross + shift**2 * size_squares, 0)) / size
    groups = resampler.group_count
    least, most = limits
    if error > 1e-12 and np.mean(errors < 1e-6 * error) < ALPHA / 2:
        upper, lower = np.quantile(shift / np.maximum(errors, 1e-6 * error), [1 - ALPHA / 2, ALPHA / 2])
        low, high = max(value - upper * error, least), min(value - lower * error, most)
    else:  # too few distinct outcomes to resample, so bound it as a share of its range
        ends = share_interval((value - least) / (most - least), groups)
        low, high = (least + (most - least) * float(end) for end in ends)
    return Figure(estimate(value, low, high), value + shift, groups)


def confidence_bins(confidence: Floats) -> Ints:
    """Equal-width bins that include their right edge."""
    return np.searchsorted(np.arange(1, ECE_BINS) / ECE_BINS, confidence, side="left")


def calibration_error(resampler: Resampler, confidence: Floats, correct: Bools) -> Figure:
    """ECE. Noise in every bin adds to it, so the interval reaches further down than up."""
    bins = confidence_bins(confidence)
    unit_gaps = resampler.unit_sums_by(bins, ECE_BINS, correct - confidence)
    gaps = unit_gaps.sum(axis=0) / len(confidence)
    resampled = resampler.resample(unit_gaps) / resampler.resample(resampler.unit_sums())[:, None]
    noise = (resampled - gaps) * (student(resampler.group_count) / Z)
    value = float(np.abs(gaps).sum())
    # Gaps that noise could explain count as none when judging how much noise has added.
    clear = np.sign(gaps) * np.maximum(np.abs(gaps) - Z * noise.std(axis=0), 0)
    added = np.abs(clear + noise).sum(axis=1) - np.abs(clear).sum()
    low = max(value - float(np.quantile(added, 1 - ALPHA / 2)), 0)
    reach = -float(np.quantile(noise @ np.sign(gaps), ALPHA / 2))
    high = min(value + max(reach, 1 - (ALPHA / 2) ** (1 / resampler.group_count)), 1)
    return Figure(estimate(value, low, high), np.abs(resampled).sum(axis=1), resampler.group_count)


def difference(first: Figure, second: Figure) -> Estimate:
    """Second minus first, where both were measured under the same resamples."""
    if first.estimate.value is None or second.estimate.value is None:
        return Estimate()
    value = second.estimate.value - first.estimate.value
    groups = min(first.groups, second.groups)
    # Two unseen disagreements (Bonett and Price, 2012): agreement on a few groups proves little.
    variance = float(spread(second.replicates - first.replicates)) + 2 / (groups + 2) ** 2
    reach = float(student(groups)) * math.sqrt(variance)
    return estimate(value, value - reach, value + reach)
