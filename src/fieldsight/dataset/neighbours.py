"""Choose the few pairs of images that are worth a close comparison, and guess how each lines up."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.images.detail import filter_both_axes
from fieldsight.parallel import map_ordered

# 8 x 8 cosine terms put 99% of cropped TrashNet photos among their original's four nearest; 12 and 16
# did no better there or on tiles, and worse on solar cells.
FREQUENCIES = 8
# Shares that a crop may have cut from the two ends of an axis. The first is no crop.
CROPS = ((0.0, 0.0), (0.05, 0.05), (0.1, 0.1), (0.0, 0.08), (0.08, 0.0))
# The nearest images that are ranked again under each crop. They hold 98% of cropped Office originals.
POOL = 16
# The similarity that the best, second best... of them needs. A copy is nearly always the best or second;
# nine in ten shots of one tile are above 0.9.
LEAST_SIMILARITY = (0.6, 0.7, 0.8, 0.85, 0.88, 0.88, 0.88, 0.88)
# Rows searched at once: fewer in a large set, so that a thread's similarities stay near 16 MB.
BLOCK_ROWS = (32, 128)
BLOCK_CELLS = 4_000_000


@dataclass(frozen=True)
class Candidates:
    pairs: Ints
    warps: Floats
    """From the first image to the second, as `images.alignment` takes them."""


def describe(outlines: Floats) -> Floats:
    """A unit vector for each image, averaged over crops so that it tolerates one."""
    side = outlines.shape[1]
    basis = np.sum([_basis(side, start, 1 - end) for start, end in CROPS], axis=0)
    return _unit(filter_both_axes(outlines, basis).reshape(len(outlines), -1))


def find_candidates(outlines: Floats, descriptors: Floats, also: Ints) -> Candidates:
    """Each image with its nearest few, mirrored or not, and the pairs in `also`; each pair once.

    Memory is linear in the number of images. Time is quadratic, but only in one short matrix product.
    """
    # A mirror negates the odd terms and leaves the even ones, so one search covers both hands.
    padded = np.pad(descriptors, ((0, -len(descriptors) % POOL), (0, 0)))
    even, odd = (np.ascontiguousarray(padded[:, parity::2].T) for parity in (0, 1))
    uncropped = _unit(filter_both_axes(outlines, _basis(outlines.shape[1], 0, 1)).reshape(len(outlines), -1))
    block = int(np.clip(BLOCK_CELLS // len(outlines), *BLOCK_ROWS))

    def search(start: int) -> Candidates:
        rows = np.arange(start, min(start + block, len(outlines)))
        return _best_of_pool(outlines, uncropped, rows, _nearest(even, odd, rows, len(outlines)))

    unmoved = np.tile(np.eye(2, 3, dtype=np.float32), (len(also), 1, 1))
    found = [Candidates(also, unmoved), *map_ordered(search, range(0, len(outlines), block), spread=True)]
    pairs, warps = np.concatenate([part.pairs for part in found]), np.concatenate([p.warps for p in found])
    # Of a pair found from both ends, keep the guess that cuts more: the other end cannot guess a crop.
    order = np.argsort(np.abs(warps[:, 0, 0] * warps[:, 1, 1]), kind="stable")
    _, firsts = np.unique(np.sort(pairs[order], axis=1) @ [len(outlines), 1], return_index=True)
    return Candidates(pairs[order[firsts]], warps[order[firsts]])


def consecutive_pairs(times: Floats, seconds: float) -> Ints:
    """(m, 2): each image with the next one taken, where that followed within `seconds`."""
    order = np.argsort(times, kind="stable")
    return np.column_stack([order[:-1], order[1:]])[np.diff(times[order]) <= seconds]


@cache
def _basis(side: int, start: float, end: float) -> Floats:
    """Windowed cosines over a stretch of an axis whose frame runs from 0 to 1."""
    position = np.clip(((np.arange(side) + 0.5) / side - start) / (end - start), 0, 1)
    window = np.sqrt(np.sin(np.pi * position))
    return (window * np.cos(np.pi * np.outer(np.arange(FREQUENCIES), position))).astype(np.float32)


def _unit(vectors: Floats) -> Floats:
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-2)[..., None]


def _nearest(even: Floats, odd: Floats, rows: Ints, count: int) -> Ints:
    """The pool of each row. Where there are too few other images, the row itself fills it."""
    similarity = odd[:, rows].T @ odd
    np.abs(similarity, out=similarity)
    similarity += even[:, rows].T @ even
    similarity[:, count:] = similarity[np.arange(len(rows)), rows, None] = -2
    # The best columns lie in the strands with the best maxima, so only those need sorting.
    strands = similarity.shape[1] // POOL
    best_strands = _largest(similarity.reshape(len(rows), POOL, strands).max(axis=1), POOL)
    columns = (best_strands[:, :, None] + strands * np.arange(POOL)).reshape(len(rows), -1)
    pool = np.take_along_axis(columns, _largest(np.take_along_axis(similarity, columns, 1), POOL), 1)
    return np.where(pool < count, pool, rows[:, None])


def _largest(values: Floats, count: int) -> Ints:
    """The columns of each row's largest values, in no order."""
    count = min(count, values.shape[1])
    return np.argpartition(values, -count, axis=1)[:, -count:]


def _best_of_pool(outlines: Floats, uncropped: Floats, rows: Ints, pool: Ints) -> Candidates:
    """Take each row for a crop of the images in its pool, and keep those that some crop fits best."""
    count, side = len(rows), outlines.shape[1]
    # The original's frame, in the crop's coordinates.
    frames = [(-start / (1 - start - end), (1 - start) / (1 - start - end)) for start, end in CROPS]
    terms = filter_both_axes(outlines[rows], np.concatenate([_basis(side, *frame) for frame in frames]))
    terms = terms.reshape(count, len(CROPS), FREQUENCIES, len(CROPS), FREQUENCIES).swapaxes(2, 3)
    views = _unit(terms.reshape(count, len(CROPS) ** 2, -1))
    others = uncropped[pool]
    mirrors = others * np.resize(np.array([1, -1], np.float32), FREQUENCIES**2)
    fits = np.concatenate([others @ views.mT, mirrors @ views.mT], axis=2)

    similarity = np.where(pool == rows[:, None], -1, fits.max(axis=2))
    ranked = np.argsort(-similarity, axis=1, kind="stable")[:, : len(LEAST_SIMILARITY)]
    row, rank = np.nonzero(np.take_along_axis(similarity, ranked, 1) >= LEAST_SIMILARITY)
    place = ranked[row, rank]
    mirrored, down, across = np.unravel_index(fits[row, place].argmax(axis=1), (2, len(CROPS), len(CROPS)))

    warps = np.zeros((len(row), 2, 3), np.float32)
    for axis, crop in enumerate((across, down)):
        start, end = np.array(CROPS)[crop].T
        warps[:, axis, axis], warps[:, axis, 2] = 1 - start - end, start - end
    warps[mirrored == 1, 0] *= -1
    return Candidates(np.column_stack([rows[row], pool[row, place]]), warps)
