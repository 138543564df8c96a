"""Choose the few pairs of images that are worth a close comparison."""

from functools import partial

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.images.detail import filter_both_axes
from fieldsight.parallel import map_ordered

# 8 x 8 cosine terms put 99% of cropped TrashNet photos among their original's four nearest; 12 and 16
# did no better there or on tiles, and worse on solar cells.
FREQUENCIES = 8
# Shares cut from the two ends of an axis. Averaging over them makes a descriptor tolerate a crop.
CROPS = ((0.0, 0.0), (0.05, 0.05), (0.1, 0.1), (0.0, 0.08), (0.08, 0.0))
# The similarity that the nearest, second nearest... image needs. Cropped copies of photos and
# commutators are nearly always the nearest, from 0.6 up; nine in ten shots of one tile are above 0.9.
LEAST_SIMILARITY = np.array([0.5, 0.65, 0.75, 0.8, 0.85, 0.85, 0.85, 0.85])
BLOCK_ROWS = 128


def describe(outlines: Floats) -> Floats:
    """Unit vectors (n, 2, d): the half that a mirror leaves alone, and the half that it negates."""
    side = outlines.shape[1]
    basis = np.zeros((FREQUENCIES, side), np.float32)
    for start, end in CROPS:
        position = np.clip(((np.arange(side) + 0.5) / side - start) / (1 - start - end), 0, 1)
        window = np.sqrt(np.sin(np.pi * position))
        basis += window * np.cos(np.pi * np.outer(np.arange(FREQUENCIES), position))
    terms = filter_both_axes(outlines, basis)
    terms /= np.linalg.norm(terms, axis=(1, 2), keepdims=True) + 1e-3
    return np.stack([terms[:, :, 0::2], terms[:, :, 1::2]], axis=1).reshape(len(terms), 2, -1)


def look_mirrored(descriptors: Floats, pairs: Ints) -> Bools:
    return np.vecdot(descriptors[pairs[:, 0], 1], descriptors[pairs[:, 1], 1]) < 0


def nearest_pairs(descriptors: Floats) -> Ints:
    """(m, 2): each image with its nearest few, mirrored or not. Memory is linear, time quadratic."""
    even, odd = (np.ascontiguousarray(descriptors[:, half].T) for half in (0, 1))
    starts = range(0, len(descriptors), BLOCK_ROWS)
    return np.concatenate(list(map_ordered(partial(_nearest_in_block, even, odd), starts)))


def _nearest_in_block(even: Floats, odd: Floats, start: int) -> Ints:
    block = slice(start, start + BLOCK_ROWS)
    similarity = odd[:, block].T @ odd
    np.abs(similarity, out=similarity)
    similarity += even[:, block].T @ even
    rows = np.arange(len(similarity))
    similarity[rows, start + rows] = -1
    pairs = []
    for least in LEAST_SIMILARITY:
        nearest = similarity.argmax(axis=1)
        pairs.append(np.column_stack([start + rows, nearest])[similarity[rows, nearest] >= least])
        similarity[rows, nearest] = -1
    return np.concatenate(pairs)


def consecutive_pairs(times: Floats, seconds: float) -> Ints:
    """(m, 2): each image with the next one taken, where that followed within `seconds`."""
    order = np.argsort(times, kind="stable")
    return np.column_stack([order[:-1], order[1:]])[np.diff(times[order]) <= seconds]
