"""Shares of images, such as recall, with intervals that count groups."""

import math
from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.stats.bounds import Z, share_interval, student
from fieldsight.stats.estimates import UNDEFINED, Figure, estimate
from fieldsight.stats.resampling import Resampler, ratio, spread

# How many groups' worth of weight goes to the worst case, in which a group's images all share one
# outcome, so that a few lucky groups cannot give a narrow interval. benchmarks/coverage.py checks it.
PRIOR_GROUPS = 0.5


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
        low, high = share_interval(value, min(total, groups**2))
        # F1 falls short where classes have few groups, in simulation by up to twice what its resamples do.
        high = np.minimum(high + 2 * max(value - means.mean(), 0), 1)
        return Figure(estimate(value, float(low), float(high)), means, float(groups))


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
