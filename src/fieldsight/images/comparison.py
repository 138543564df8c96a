"""Measure how well pairs of signatures agree once they are aligned."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints, Pixels
from fieldsight.images.alignment import align, best_shifts, correlation, motions, resample
from fieldsight.images.detail import blur, edges, even_out, grain, shrink
from fieldsight.images.signature import SIGNATURE_SHAPE, Signatures
from fieldsight.parallel import map_ordered

OUTLINE_SIDE = 20
SHAPE_SIDE = 40
# Correlations needed for the next stage. Of TrashNet's candidate pairs they stop 66%, then 87% of the rest.
LEAST_OUTLINE = 0.65
LEAST_SHAPES = 0.5
# Grey levels just above what rounding and JPEG leave in a flat area, after each filter.
FAINT_EDGES = 0.5
FAINT_GRAIN = 0.2
# Sensor noise raises the floor for grain, but only so far: what lies above is the objects' own texture.
# Measured on simulated video with noise of up to 8 grey levels.
NOISE_MARGIN = 3.0
LOUDEST_FLOOR = 0.75
# A pixel counts as clipped if the brightening takes it above this level, and it rose by more than noise.
CLIPPED = 245
CLIPPED_RISE = 3
# The ratio of sides that a crop of 10% at each end gives, with room for rounding.
LARGEST_CUT = 1.28
# Large enough to spread the cost of a NumPy call, small enough to stay in the processor's cache.
BATCH_PIXELS = 200_000


@dataclass(frozen=True)
class Comparison:
    """One row per pair. A pair that fails a stage keeps the worst value for all that is measured later."""

    warps: Floats
    shapes: Floats
    """Correlation of edges and shapes."""
    texture: Floats
    """Correlation of the finest detail, which tells one object from another of its kind."""
    coverage: Floats
    """Roughly the share of the frame that holds matching texture."""
    residual: Floats
    """Grey levels (root mean square) by which the pair differs after the best change of tone."""
    brightening: Floats
    """The fraction by which one image is brighter than the other, where neither is white."""
    contrast: Floats
    """The standard deviation of the brighter image, in grey levels."""


def outline(signatures: Signatures) -> Floats:
    """The coarsest view of each signature."""
    outlines = np.empty((len(signatures), OUTLINE_SIDE, OUTLINE_SIDE), np.float32)

    def fill(rows: Ints) -> None:
        outlines[rows] = even_out(edges(shrink(signatures[rows], OUTLINE_SIDE), 2.0), 3.0, FAINT_EDGES)

    _in_batches(fill, np.arange(len(signatures)), SHAPE_SIDE)
    return outlines


def compare(
    signatures: Signatures, outlines: Floats, sizes: Ints, pairs: Ints, guesses: Floats, least_texture: Floats
) -> Comparison:
    """Align and score pairs from coarse to fine, spending the finer stages only on those that survive.

    `guesses` holds a warp for each pair, and `least_texture` the correlation at which it counts as aligned.
    """
    first, second = pairs.T
    warps = guesses.copy()
    coarse, shapes, texture, coverage, brightening, contrast = np.zeros((6, len(pairs)), np.float32)
    residual = np.full(len(pairs), np.inf, np.float32)
    size_ratios = sizes[first] / sizes[second]

    def match_outlines(rows: Ints) -> None:
        warps[rows], coarse[rows] = align(outlines[first[rows]], outlines[second[rows]], warps[rows], steps=4)

    def match_shapes(rows: Ints) -> None:
        one, other = _shapes(signatures[first[rows]]), _shapes(signatures[second[rows]])
        warps[rows], shapes[rows] = align(one, other, warps[rows], steps=3)

    def match_details(rows: Ints) -> None:
        one = signatures[first[rows]].astype(np.float32)
        other, inside = resample(signatures[second[rows]].astype(np.float32), warps[rows])
        texture[rows], coverage[rows] = _compare_texture(one, other, inside)
        alike = texture[rows] >= least_texture[rows]
        if alike.any():
            rows = rows[alike]
            tones = _compare_tones(one[alike], other[alike], inside[alike])
            residual[rows], brightening[rows], contrast[rows] = tones

    def match_as_cuts(rows: Ints) -> None:
        one, other = (signatures[end[rows]].astype(np.float32) for end in (first, second))
        warps[rows] = _align_cuts(one, other, size_ratios[rows])

    def refine(rows: Ints) -> None:
        _in_batches(match_shapes, rows, SHAPE_SIDE)
        _in_batches(match_details, rows[shapes[rows] >= LEAST_SHAPES], SIGNATURE_SHAPE[1])

    _in_batches(match_outlines, np.arange(len(pairs)), OUTLINE_SIDE)
    refine(np.flatnonzero(coarse >= LEAST_OUTLINE))
    # Shapes mislead where they are streaks or repeat. If the sizes suggest a crop, try again from them.
    stretch = np.maximum(size_ratios, 1 / size_ratios).max(axis=1)
    retry = np.flatnonzero(
        (shapes > 0) & (texture < least_texture) & (stretch > 1) & (stretch <= LARGEST_CUT)
    )
    _in_batches(match_as_cuts, retry, SIGNATURE_SHAPE[1])
    refine(retry)
    return Comparison(warps, shapes, texture, coverage, residual, brightening, contrast)


def _in_batches(stage: Callable[[Ints], None], rows: Ints, side: int) -> None:
    size = BATCH_PIXELS // side**2
    list(map_ordered(stage, (rows[start : start + size] for start in range(0, len(rows), size))))


def _shapes(signatures: Pixels) -> Floats:
    return even_out(edges(shrink(signatures, SHAPE_SIDE), 1.5), 2.25, FAINT_EDGES)


def _align_cuts(one: Floats, other: Floats, size_ratios: Floats) -> Floats:
    """Warps for images that were cut from one picture without scaling, found from their grain."""
    warps = np.zeros((len(one), 2, 3), np.float32)
    warps[:, [0, 1], [0, 1]] = size_ratios
    scaled, _ = resample(other, warps)
    shifts = best_shifts(*(even_out(grain(image), 2.0, FAINT_GRAIN) for image in (one, scaled)))
    warps[:, :, 2] = size_ratios * shifts * (2 / one.shape[1])
    return warps


def _compare_texture(one: Floats, other: Floats, inside: Bools) -> tuple[Floats, Floats]:
    """The correlation of the grain, and its coverage."""
    one, other, inside = grain(one), grain(other), inside[:, 1:-1, 1:-1]
    differences = np.abs(one[:, ::3, ::3] - other[:, ::3, ::3]).reshape(len(one), -1)
    noise = np.sort(differences, axis=1)[:, differences.shape[1] // 2, None, None]
    floor = np.clip(NOISE_MARGIN * noise, FAINT_GRAIN, LOUDEST_FLOOR)
    one, other = even_out(one, 2.0, floor), even_out(other, 2.0, floor)
    return correlation(one, other, inside), (one * other).mean(axis=(1, 2))


def _compare_tones(one: Floats, other: Floats, inside: Bools) -> tuple[Floats, Floats, Floats]:
    """The residual, the brightening and the contrast.

    The brighter image is predicted from the darker, coarsely enough that noise averages out.
    The fit may bend the tone curve, sharpen and nudge, which covers all that an edit does. It cannot
    move a highlight or a shadow, as a second shot or another part does.
    """
    toned = inside & (np.maximum(one, other) <= CLIPPED)
    light = np.array([(image * toned).sum(axis=(1, 2)) + 1 for image in (one, other)])
    gain = light.max(axis=0) / light.min(axis=0)
    swap = (light[0] > light[1])[:, None, None]
    dark, bright = np.where(swap, other, one), np.where(swap, one, other)
    lost = ~inside | ((gain[:, None, None] * dark > CLIPPED) & (bright - dark > CLIPPED_RISE))
    dark, bright, spoilt = (blur(shrink(stack, OUTLINE_SIDE), 0.6) for stack in (dark, bright, lost))
    usable = spoilt < 0.03
    usable[:, [0, -1]] = usable[:, :, [0, -1]] = False

    count = len(dark)
    tone = dark / 128 - 1
    fixed = np.stack([np.ones_like(tone), tone, tone * tone, tone * tone * tone, edges(tone, 1.0)], axis=1)
    terms = np.hstack([fixed.reshape(count, 5, -1), motions(tone)], dtype=np.float64)
    terms *= usable.reshape(count, 1, -1)
    target = (bright * usable).reshape(count, -1, 1)
    weights = np.linalg.solve(terms @ terms.mT + 1e-6 * np.eye(terms.shape[1]), terms @ target)
    errors = (target - terms.mT @ weights)[:, :, 0]
    residual = np.sqrt(np.vecdot(errors, errors) / np.maximum(usable.sum(axis=(1, 2)), 1))
    return residual, gain - 1, bright.std(axis=(1, 2))
