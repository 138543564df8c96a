"""A stratified sample of images."""

import numpy as np

from fieldsight.arrays import Ints
from fieldsight.stats.turns import turns_of

PER_CLASS = 10  # a rare class gets this many, where it has them and half of the sample is left for the rest


def stratified(labels: Ints, groups: Ints, size: int, seed: int) -> Ints:
    """Rows in each class's own proportion, from as many groups as there are. Every class has at least one."""
    order = np.random.default_rng(seed).permutation(len(labels))
    labels, groups = labels[order], groups[order]
    counts = np.bincount(labels)
    by_group = np.argsort(turns_of(groups * len(counts) + labels), kind="stable")
    order, labels = order[by_group], labels[by_group]
    classes = int(np.count_nonzero(counts))
    turns, least = turns_of(labels), max(1, min(PER_CLASS, size // (2 * classes)))
    place = np.where(turns < least, -1, (turns + 0.5) / counts[labels])
    return np.sort(order[np.argsort(place, kind="stable")[: max(size, classes)]])
