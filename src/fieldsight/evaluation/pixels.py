"""How well a detector's maps outline defects. Histograms keep memory from growing with the pixels."""

import numpy as np

from fieldsight.arrays import Bools, Floats
from fieldsight.evaluation.results import Metrics
from fieldsight.predictions.labelled import PixelCounts
from fieldsight.stats.estimates import Estimate, area
from fieldsight.stats.resampling import Resampler, ratio

BINS, LOG_LIMIT = 2048, 3.0  # equal steps of the logarithm; a typical good image peaks at 0
BUNDLES = 256
PRO_UP_TO = 0.3  # the false-positive rate at which AUPRO stops (Bergmann and others, 2019)


def no_pixels(groups: int) -> PixelCounts:
    return PixelCounts(*np.zeros((3, min(groups, BUNDLES), BINS)))


def count_pixels(
    counts: PixelCounts, group: int, heat: Floats, mask: Bools | None, weight: float = 1
) -> None:
    """Add one image, each of whose values stands for `weight` pixels. A good image has no mask."""
    import cv2  # judging a table needs no OpenCV

    # arcsinh is straight near 0, and keeps even extreme values apart.
    steps = (np.arcsinh(np.log(np.maximum(heat, 1e-9))) / LOG_LIMIT + 1) * (BINS / 2)
    bins, bundle = np.clip(steps, 0, BINS - 1).astype(np.intp), group % BUNDLES
    counts.good[bundle] += weight * np.bincount(bins.ravel() if mask is None else bins[~mask], minlength=BINS)
    if mask is not None:
        regions = np.asarray(cv2.connectedComponents(mask.astype(np.uint8))[1], np.intp)[mask]
        counts.defective[bundle] += weight * np.bincount(bins[mask], minlength=BINS)
        counts.regions[bundle] += np.bincount(bins[mask], 1 / np.bincount(regions)[regions], BINS)


def pixel_metrics(counts: PixelCounts, resamples: int, seed: int) -> Metrics:
    bundles, with_defects = len(counts.good), int(np.count_nonzero(counts.defective.any(axis=1)))
    if not with_defects or not counts.good.any():
        return {"pixel_auroc": Estimate(), "aupro": Estimate()}
    resampler = Resampler(np.arange(bundles), min(resamples, 2000), seed)
    metrics = {}
    for name, found, limit in (("pixel_auroc", counts.defective, 1.0), ("aupro", counts.regions, PRO_UP_TO)):
        value = _area(counts.good.sum(axis=0)[None], found.sum(axis=0)[None], limit)
        replicates = _area(resampler.resample(counts.good), resampler.resample(found), limit)
        metrics[name] = area(value, (replicates - value)[:, None], np.array([with_defects])).estimate
    return metrics


def _area(good: Floats, found: Floats, limit: float) -> Floats:
    """The mean share found at false-positive rates from 0 to `limit`, for each row."""
    alarms, hits = (ratio(part[:, ::-1], part.sum(axis=1, keepdims=True)) for part in (good, found))
    width = np.clip(limit - (alarms.cumsum(axis=1) - alarms), 0, alarms)
    height = hits.cumsum(axis=1) - hits * (1 - width / np.maximum(alarms, 1e-300) / 2)
    return (width * height).sum(axis=1) / limit
