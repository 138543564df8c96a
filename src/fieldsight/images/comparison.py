"""Measure how well pairs of signatures agree once they are aligned."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints, Pixels
from fieldsight.images.alignment import align, correlation, resample, starting_warps
from fieldsight.images.detail import blur, shrink, structure, texture
from fieldsight.parallel import map_ordered

OUTLINE_SIDE = 20
SHAPE_SIDE = 40
# Grey levels. Rounding noise stays below the first; JPEG and sensor noise below the second.
FAINT = 0.5
PLAIN = 3.0
LEAST_OUTLINE = 0.65
LEAST_SHAPES = 0.5
SATURATED = 250
NOISE_PEAK = 3.0
# Large enough to spread the cost of a NumPy call, small enough to stay in the processor's cache.
BATCH_PIXELS = 100_000


@dataclass(frozen=True)
class Comparison:
    """One row per pair. A pair that fails a coarse stage keeps 0 for what is measured later."""

    warps: Floats
    shapes: Floats
    """Correlation of edges and shapes."""
    texture: Floats
    """Correlation of the finest detail, which tells one object from another of its kind."""
    mismatch: Floats
    """The disagreement of the worst patch: 0 for equal, about 2 for unrelated detail."""
    coverage: Floats
    """The share of the frame where both images show plain detail."""


def outline(signatures: Pixels) -> Floats:
    """The coarsest view of each signature."""
    return structure(shrink(signatures, OUTLINE_SIDE), sigma=2.0, floor=FAINT)


def compare(signatures: Pixels, outlines: Floats, pairs: Ints, mirrored: Bools) -> Comparison:
    """Align and score pairs from coarse to fine, spending the finer stages only on those that survive."""
    first, second = pairs.T
    warps = starting_warps(mirrored)
    outline_scores, shapes, textures, mismatch, coverage = np.zeros((5, len(pairs)), np.float32)

    def match_outlines(rows: Ints) -> None:
        warps[rows], outline_scores[rows] = align(
            outlines[first[rows]], outlines[second[rows]], warps[rows], 3
        )

    def match_shapes(rows: Ints) -> None:
        views = (structure(shrink(signatures[end[rows]], SHAPE_SIDE), 1.5, FAINT) for end in (first, second))
        warps[rows], shapes[rows] = align(next(views), next(views), warps[rows], 3)

    def match_details(rows: Ints) -> None:
        grey = signatures[first[rows]].astype(np.float32)
        other, inside = resample(signatures[second[rows]].astype(np.float32), warps[rows])
        textures[rows] = correlation(texture(grey), texture(other), inside[:, 1:-1, 1:-1])
        mismatch[rows], coverage[rows] = _compare_patches(grey, other, inside)

    _in_batches(match_outlines, np.arange(len(pairs)), OUTLINE_SIDE)
    _in_batches(match_shapes, np.flatnonzero(outline_scores >= LEAST_OUTLINE), SHAPE_SIDE)
    _in_batches(match_details, np.flatnonzero(shapes >= LEAST_SHAPES), signatures.shape[1])
    return Comparison(warps, shapes, textures, mismatch, coverage)


def _in_batches(stage: Callable[[Ints], None], rows: Ints, side: int) -> None:
    size = BATCH_PIXELS // side**2
    list(map_ordered(stage, (rows[start : start + size] for start in range(0, len(rows), size))))


def _compare_patches(grey: Floats, other: Floats, inside: Bools) -> tuple[Floats, Floats]:
    """The worst patch's mismatch and the coverage, away from borders and from clipped highlights."""
    grey, other = shrink(grey, SHAPE_SIDE), shrink(other, SHAPE_SIDE)
    clipped = (np.maximum(grey, other) > SATURATED) & (np.abs(grey - other) > PLAIN)
    unusable = clipped | ~(inside[:, ::2, ::2] & inside[:, 1::2, 1::2])
    usable = blur(unusable.astype(np.float32), 1.5) < 0.05
    grey, other = structure(grey, 1.5, PLAIN), structure(other, 1.5, PLAIN)
    patches = blur((grey - other) ** 2 * usable, 1.5)[:, ::2, ::2].reshape(len(grey), -1)
    patches.sort(axis=1)
    mismatch = patches[:, -1] - NOISE_PEAK * patches[:, patches.shape[1] // 2]
    return mismatch, (blur(grey * other, 1.5) > 0.1).mean(axis=(1, 2))
