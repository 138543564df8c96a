"""Dealing whole groups into parts, so that each part gets its share of each class."""

from collections.abc import Sequence

import numpy as np

from fieldsight.arrays import Ints

ATTEMPTS = 20

Contents = list[list[tuple[int, int]]]  # for each group, its classes and their counts


def deal(labels: Ints, groups: Ints, shares: Sequence[float], seed: int, already: Ints | None = None) -> Ints:
    """A part for each row. `already`, (parts, classes), counts what the parts hold before.

    First every part gets every class, as far as groups allow, earlier parts first. Then each group,
    the larger ones first, goes where its classes are shortest.
    """
    rng = np.random.default_rng(seed)
    classes = int(labels.max(initial=0)) + 1 if already is None else already.shape[1]
    held = np.zeros((len(shares), classes), np.int64) if already is None else already
    groups = np.unique(groups, return_inverse=True)[1]
    contents: Contents = [[] for _ in range(groups.max(initial=-1) + 1)]
    holders: list[list[int]] = [[] for _ in range(classes)]
    cells, counts = np.unique(groups * classes + labels, return_counts=True)
    for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
        contents[cell // classes].append((cell % classes, count))
        holders[cell % classes].append(cell // classes)

    reachable = np.minimum((held > 0).sum(axis=0) + [len(found) for found in holders], len(shares)).sum()
    best = None
    for _ in range(ATTEMPTS):
        part_of, have = _cover(contents, holders, held.copy(), rng)
        coverage = (int((have[0] > 0).sum()), int((have > 0).sum()))
        if best is None or coverage > best[0]:
            best = (coverage, part_of, have)
        if coverage[1] == reachable:
            break
    assert best is not None
    _, part_of, have = best
    totals = (held.sum(axis=0) + np.bincount(labels, minlength=classes)).tolist()
    filled = have.tolist()
    for group in np.argsort(-np.bincount(groups) * rng.uniform(0.5, 1.5, len(contents))).tolist():
        if group in part_of:
            continue
        # Sainte-Laguë's rule, weighted towards the group's rare classes.
        fullness = [
            sum(count * (row[label] + count / 2) / totals[label] ** 2 for label, count in contents[group])
            / share
            for row, share in zip(filled, shares, strict=True)
        ]
        part_of[group] = fullness.index(min(fullness))
        for label, count in contents[group]:
            filled[part_of[group]][label] += count
    return np.array([part_of[group] for group in range(len(contents))], np.int64)[groups]


def _cover(
    contents: Contents, holders: list[list[int]], have: Ints, rng: np.random.Generator
) -> tuple[dict[int, int], Ints]:
    part_of: dict[int, int] = {}
    free = np.array([len(found) for found in holders])
    while (wanting := np.flatnonzero((have == 0).any(axis=0) & (free > 0))).size:
        label = int(wanting[np.argmin(free[wanting] + rng.random(len(wanting)))])
        part = int(np.argmax(have[:, label] == 0))
        group = holders[label][rng.integers(len(holders[label]))]
        while group in part_of:
            group = holders[label][rng.integers(len(holders[label]))]
        part_of[group] = part
        for other, count in contents[group]:
            have[part, other] += count
            free[other] -= 1
    return part_of, have


def group_folds(labels: Ints, groups: Ints, folds: int, seed: int) -> Ints:
    return deal(labels, groups, [1] * min(folds, len(np.unique(groups))), seed)
