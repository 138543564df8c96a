"""Find copies and repeated shots from pixels and capture times."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fieldsight.arrays import Bools, Ints, Pixels
from fieldsight.dataset.neighbours import consecutive_pairs, describe, look_mirrored, nearest_pairs
from fieldsight.dataset.pruning import Graph, prune
from fieldsight.images.comparison import Comparison, compare, outline

SAME_OBJECT = 0.6
SAME_OBJECT_IN_NOISE = 0.35
BURST_SECONDS = 3.0
BURST_SHAPES = 0.55
NOISE_MISMATCH = 0.06
EDIT_MISMATCH = 0.45
LEAST_COVERAGE = 0.3
STILL = 0.002
OVERHANG = 0.015
BRIGHTENED = 0.03


@dataclass(frozen=True)
class Links:
    """Pairs of rows, each (m, 2) with the lower row first. No pair is in both."""

    copies: NDArray[np.int64]
    """One photo, re-saved, resized, mirrored, brightened or lightly cropped."""
    shots: NDArray[np.int64]
    """Repeated shots of one object, or frames of one burst or video."""


def find_links(signatures: NDArray[np.uint8], sizes: NDArray[np.int64], times: NDArray[np.float64]) -> Links:
    """Link images that must stay on one side of a split; connected components of the links are groups.

    `sizes` is (n, 2), each original's width and height. `times` is in seconds, NaN where unknown.
    """
    if len(signatures) < 2:
        return Links(np.empty((0, 2), np.int64), np.empty((0, 2), np.int64))
    # The products are small and already run one to a thread.
    with threadpool_limits(1, user_api="blas"):
        outlines = outline(signatures)
        descriptors = describe(outlines)
        candidates = np.concatenate([nearest_pairs(descriptors), consecutive_pairs(times, BURST_SECONDS)])
        pairs = np.unique(np.sort(candidates, axis=1), axis=0).astype(np.int64)
        scores = compare(signatures, outlines, pairs, look_mirrored(descriptors, pairs))

    only_noise = (scores.mismatch <= NOISE_MISMATCH) & (scores.texture >= SAME_OBJECT_IN_NOISE)
    in_burst = np.abs(times[pairs[:, 0]] - times[pairs[:, 1]]) <= BURST_SECONDS
    linked = only_noise | (scores.texture >= SAME_OBJECT) | (in_burst & (scores.shapes >= BURST_SHAPES))
    same_scene = only_noise & (scores.coverage >= LEAST_COVERAGE)
    graph = Graph(pairs[linked], scores.texture[linked], same_scene[linked])
    kept = np.zeros(len(pairs), bool)
    kept[linked] = prune(graph, descriptors.reshape(len(descriptors), -1))
    copies = kept & _are_copies(signatures, sizes, pairs, scores)
    return Links(pairs[copies], pairs[kept & ~copies])


def _are_copies(signatures: Pixels, sizes: Ints, pairs: Ints, scores: Comparison) -> Bools:
    """Pairs that an edit explains. A second shot moves the frame; an edit keeps it or cuts into it."""
    first, second = pairs.T
    scales, shifts = scores.warps[:, [0, 1], [0, 1]], np.abs(scores.warps[:, :, 2])
    zooms = np.abs(scales) - 1
    nested = np.minimum((shifts + zooms).max(axis=1), (shifts - zooms).max(axis=1)) <= OVERHANG
    brightness = signatures.mean(axis=(1, 2), dtype=np.float32) + 1
    edited = (
        (sizes[first] != sizes[second]).any(axis=1)
        | (scales[:, 0] < 0)
        | (np.abs(zooms).min(axis=1) > OVERHANG)
        | (np.abs(np.log(brightness[first] / brightness[second])) > BRIGHTENED)
    )
    resaved = (shifts.max(axis=1) <= STILL) & (scores.mismatch <= NOISE_MISMATCH)
    return (
        nested & (scores.texture >= SAME_OBJECT) & np.where(edited, scores.mismatch <= EDIT_MISMATCH, resaved)
    )
