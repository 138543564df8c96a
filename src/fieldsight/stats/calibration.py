"""The expected calibration error, and its interval."""

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.stats.bounds import ALPHA, Z, student
from fieldsight.stats.estimates import Figure, estimate
from fieldsight.stats.resampling import Resampler

ECE_BINS = 15
FEW_GROUPS = 4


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
    if resampler.groups_in(correct.astype(np.int64), 2).min() < FEW_GROUPS:
        # With hardly an error, or hardly a success, resampling cannot show the next one.
        reach = max(reach, 1 - (ALPHA / 2) ** (1 / resampler.group_count))
    high = min(value + reach, 1)
    return Figure(estimate(value, low, high), np.abs(resampled).sum(axis=1), resampler.group_count)
