"""ROC and precision-recall curves and their areas, with ties handled as scikit-learn does."""

from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Ranking:
    """How well scores put positives above negatives. Needs at least one of each.

    An influence is how far the area moves when that row's weight grows by one. Summed under
    bootstrap weights, influences give each resample's area to first order, with no further sorting.
    """

    auroc: float
    average_precision: float
    auroc_influence: Floats
    average_precision_influence: Floats
    thresholds: Floats  # the distinct scores of positives, rising
    true_positives: Ints  # at or above each threshold
    false_positives: Ints
    tied_negatives: Ints  # exactly at each threshold


def rank(scores: Floats, positive: Bools) -> Ranking:
    thresholds, level, counts = np.unique(scores[positive], return_inverse=True, return_counts=True)
    positives = int(counts.sum())
    negatives = len(scores) - positives
    # Slot 2k lies just below threshold k, and slot 2k + 1 exactly on it.
    below = np.searchsorted(thresholds, scores)
    slot = 2 * below + (np.append(thresholds, np.nan)[below] == scores)
    in_slot = np.bincount(slot, minlength=2 * len(thresholds) + 1)
    in_slot[1::2] -= counts
    tied = in_slot[1::2]
    false = np.cumsum(in_slot[::-1])[::-1][1::2]
    true = np.cumsum(counts[::-1])[::-1]

    beaten = (negatives - false + tied / 2) / negatives
    auroc = float(counts @ beaten / positives)
    above = np.zeros(len(in_slot))
    above[:-1:2], above[1::2] = true, true - counts / 2
    auroc_influence = ((above / positives - auroc) / negatives)[slot]
    auroc_influence[positive] = ((beaten - auroc) / positives)[level]

    precision = true / (true + false)
    average_precision = float(counts @ precision / positives)
    leverage = counts / (true + false) ** 2 / positives
    precision_influence = np.append(0.0, np.repeat(-np.cumsum(leverage * true), 2))[slot]
    precision_influence[positive] = (
        (precision - average_precision) / positives + np.cumsum(leverage * false)
    )[level]
    return Ranking(
        auroc, average_precision, auroc_influence, precision_influence, thresholds, true, false, tied
    )
