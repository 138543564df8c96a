"""Agreement beyond chance. Each coefficient is 1 - observed disagreement / expected disagreement."""

from collections.abc import Callable

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.stats.bounds import Z, share_interval, student
from fieldsight.stats.estimates import Estimate, estimate
from fieldsight.stats.resampling import Resampler, ratio, spread

# From totals, (..., columns), to the observed and the expected disagreement.
Disagreement = Callable[[Floats], tuple[Floats, Floats]]


def cohen_kappa(first: Ints, second: Ints, classes: int, resampler: Resampler) -> Estimate:
    def disagreement(totals: Floats) -> tuple[Floats, Floats]:
        items = totals[..., 1 : 1 + classes].sum(axis=-1)
        both = (totals[..., 1 : 1 + classes] * totals[..., 1 + classes :]).sum(axis=-1)
        return totals[..., 0] / items, 1 - both / items**2

    sums = [
        resampler.unit_sums((first != second).astype(float)),
        *(resampler.unit_sums_by(v, classes) for v in (first, second)),
    ]
    return _coefficient(disagreement, np.column_stack(sums), resampler)


def fleiss_kappa(items: Ints, votes: Ints, classes: int, resampler: Resampler) -> Estimate:
    """One row per vote, on items with two or more. With missing votes every item still weighs the same."""
    per_item, against = _vote_counts(items, votes, classes)

    def disagreement(totals: Floats) -> tuple[Floats, Floats]:
        count = totals[..., 1:].sum(axis=-1)
        return totals[..., 0] / count, 1 - (totals[..., 1:] ** 2).sum(axis=-1) / count**2

    sums = [resampler.unit_sums(against / per_item), resampler.unit_sums_by(votes, classes, 1 / per_item)]
    return _coefficient(disagreement, np.column_stack(sums), resampler)


def krippendorff_alpha(items: Ints, votes: Ints, classes: int, resampler: Resampler) -> Estimate:
    """For nominal labels. One row per vote, on items with two or more."""

    def disagreement(totals: Floats) -> tuple[Floats, Floats]:
        count = totals[..., 1:].sum(axis=-1)
        return totals[..., 0] / count, (count**2 - (totals[..., 1:] ** 2).sum(axis=-1)) / (
            count * (count - 1)
        )

    sums = [
        resampler.unit_sums(_vote_counts(items, votes, classes)[1]),
        resampler.unit_sums_by(votes, classes),
    ]
    return _coefficient(disagreement, np.column_stack(sums), resampler)


def _vote_counts(items: Ints, votes: Ints, classes: int) -> tuple[Floats, Floats]:
    """For each vote, how many its item has, and the share of the others that differ from it."""
    per_item = np.bincount(items)[items].astype(float)
    _, inverse, counts = np.unique(items * classes + votes, return_inverse=True, return_counts=True)
    return per_item, (per_item - counts[inverse]) / (per_item - 1)


def _coefficient(disagreement: Disagreement, unit_sums: Floats, resampler: Resampler) -> Estimate:
    """A score interval on the disagreement, so that full agreement on a few items proves little."""
    observed, expected = map(float, disagreement(unit_sums.sum(axis=0)))
    if expected < 1e-12:
        return Estimate()
    resampled = ratio(*disagreement(resampler.resample(unit_sums))) * expected
    variance = float(spread(resampled) * (student(resampler.group_count) / Z) ** 2)
    trials = (
        observed * (1 - observed) / variance if variance > 1e-15 and observed < 1 else resampler.group_count
    )
    least, most = share_interval(observed, max(trials, 1))
    return estimate(1 - observed / expected, max(1 - float(most) / expected, -1), 1 - float(least) / expected)
