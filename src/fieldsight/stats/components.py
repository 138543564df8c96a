"""Groups as the connected components of links between rows."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fieldsight.arrays import Ints


def links_within(codes: Ints) -> Ints:
    """Pairs, (m, 2), that tie each row to the first one with its code. A negative code ties nothing."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    pairs = np.column_stack([first[inverse], np.arange(len(codes))])
    return pairs[(codes >= 0) & (pairs[:, 0] != pairs[:, 1])]


def components(rows: int, links: Iterable[Ints]) -> Ints:
    """A group number from 0 for each row."""
    pairs = np.concatenate([np.empty((0, 2), np.int64), *links])
    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(rows, rows))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def renumbered(codes: Ints) -> Ints:
    return np.unique(codes, return_inverse=True)[1]


def one_per_group(rows: Ints, groups: Ints, seed: int) -> Ints:
    """One of the given rows from each group, drawn at random: independent evidence."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    return shuffled[np.unique(groups[shuffled], return_index=True)[1]]
