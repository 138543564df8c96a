"""Figures with 95% intervals that count groups, for each kind of figure."""

import math
from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.stats.bounds import ALPHA, Z, share_interval, student
from fieldsight.stats.resampling import Resampler, spread

# Added to an area's variance, over its groups squared. In simulation, 0.005 covered only 92% of the time.
UNSEEN_AREA = 0.03
# Average precision counts each hit in its own precision. In simulation that raised it by up to this share
# of its shortfall from 1, over the class's groups; averaging classes does not remove it.
PRECISION_BIAS = 0.5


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


def area(areas: Floats, deviations: Floats, groups: Ints, bias: float = 0) -> Figure:
    """The mean of some classes' areas under a curve, given their deviations in each resample."""
    support = len(areas) ** 2 / float(np.sum(1 / groups))
    # A class with few groups understates its own variance, however many groups all classes have together.
    # The root of the ratio of Student's points made up for that in simulation.
    widening = np.sqrt(student(np.maximum(groups, 3)) / student(max(support, 3))).clip(1)
    value, shifts = float(areas.mean()), (deviations * widening).mean(axis=1)
    # A small sample often lacks the rare hard case that would pull the area down.
    unseen = UNSEEN_AREA * float(np.sum(1 / groups.astype(float) ** 2)) / len(areas) ** 2.5
    variance = float(spread(shifts)) * float(student(support) / Z) ** 2 + unseen
    trials = value * (1 - value) / variance if 1e-12 < value < 1 - 1e-12 else support
    low, high = share_interval(value, np.clip(trials, support, support**2))
    low = np.maximum(low - bias * np.mean((1 - areas) / groups), 0)
    return Figure(estimate(value, float(low), float(high)), value + shifts, support)


def mean(resampler: Resampler, values: Floats, limits: tuple[float, float], unseen: float = 0) -> Figure:
    """The mean of values that lie within `limits`, by the studentised bootstrap, which follows skew.

    The high end also allows for `unseen` groups at the upper limit, which no resample could show.
    """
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
        low, high = (
            max(value - upper * error, least),
            min(value + math.hypot(min(lower, 0) * error, unseen * most / groups), most),
        )
    else:  # too few distinct outcomes to resample, so bound it as a share of its range
        ends = share_interval((value - least) / (most - least), groups)
        low, high = (least + (most - least) * float(end) for end in ends)
    return Figure(estimate(value, low, high), value + shift, groups)


def difference(first: Figure, second: Figure, widest: float = 1) -> Estimate:
    """Second minus first, where both were measured under the same resamples."""
    if first.estimate.value is None or second.estimate.value is None:
        return Estimate()
    value = second.estimate.value - first.estimate.value
    groups = min(first.groups, second.groups)
    # Two unseen disagreements (Bonett and Price, 2012): agreement on a few groups proves little.
    variance = float(spread(second.replicates - first.replicates)) + 2 / (groups + 2) ** 2
    reach = float(student(groups)) * math.sqrt(variance)
    return estimate(value, max(value - reach, -widest), min(value + reach, widest))
