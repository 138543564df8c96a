"""Find copies and repeated shots from pixels and capture times."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.dataset.neighbours import consecutive_pairs, describe, find_candidates
from fieldsight.dataset.pruning import DOMINANT_SHARE, Graph, group_sizes, prune
from fieldsight.images.comparison import Comparison, compare, outline
from fieldsight.images.signature import Signatures
from fieldsight.stats.components import components

# Texture correlation that links a pair: 98% of the compared shots of one tile pass.
SAME_OBJECT = 0.55
# A lower one will do where the residual is only noise. Simulated video with noise of 8 grey levels stays
# within both; 99% of neighbouring bottles and toothbrushes leave a larger residual.
SAME_OBJECT_IN_NOISE = 0.35
NOISE_RESIDUAL = 0.85
# Images taken this close together need only agree in shapes, as 3% of TrashNet's candidate pairs do.
BURST_SECONDS = 3.0
BURST_SHAPES = 0.55
# Drawn circles, squares and triangles cover up to 0.14; videos of most of twelve photos tried cover more.
BARE_COVERAGE = 0.16

# The rest were measured on edited copies of TrashNet, Office, tile, solar-cell and commutator images.
# JPEG leaves this residual.
COPY_RESIDUAL = 0.42
# Below this side, JPEG raises the residual and lowers the texture correlation in proportion.
SMALL_SIDE = 140
# With texture this alike, a copy may also leave a share of its contrast, if it was resampled, or if it was
# brightened, which clips its colour channels one by one.
EDITED_TEXTURE = 0.75
RESIZE_ALLOWANCE = 0.005
CROP_ALLOWANCE = 0.025
ALLOWANCE_PER_BRIGHTENING = 0.25
LARGEST_ALLOWANCE = 0.05
# The changes of scale and of brightness that count as edits.
CROPPED = 0.02
BRIGHTENED = 0.05
# How far a copy's frame may stick out of the original's, in half-frames. Reduced JPEG decoding pads.
OVERHANG = 0.015


@dataclass(frozen=True)
class Links:
    """Pairs of rows, each (m, 2) with the lower row first. No pair is in both."""

    copies: NDArray[np.int64]
    """One photo, re-saved, resized, mirrored, brightened or lightly cropped."""
    shots: NDArray[np.int64]
    """Repeated shots of one object, or frames of one burst or video."""


def find_links(signatures: Signatures, sizes: NDArray[np.int64], times: NDArray[np.float64]) -> Links:
    """Link images that must stay on one side of a split; connected components of the links are groups.

    `sizes` is (n, 2), each original's width and height. `times` is in seconds, NaN where unknown.
    Within a large group, only enough pairs to connect it are listed.
    """
    if len(signatures) < 2:
        return Links(np.empty((0, 2), np.int64), np.empty((0, 2), np.int64))
    consecutive = consecutive_pairs(times, BURST_SECONDS)
    # The products are small, and each already has a thread of its own.
    with threadpool_limits(1, user_api="blas"):
        outlines = outline(signatures)
        descriptors = describe(outlines)
        candidates = find_candidates(outlines, descriptors, also=consecutive)
        pairs = candidates.pairs
        least_texture = SAME_OBJECT_IN_NOISE * _resolution(sizes, pairs)
        scores = compare(signatures, outlines, sizes, pairs, candidates.warps, least_texture)

    same_scene = (scores.texture >= SAME_OBJECT_IN_NOISE) & (scores.residual <= NOISE_RESIDUAL)
    copies, faithful = _find_copies(sizes, pairs, scores)
    in_burst = np.abs(times[pairs[:, 0]] - times[pairs[:, 1]]) <= BURST_SECONDS
    in_burst &= scores.shapes >= BURST_SHAPES
    run_lengths = group_sizes(components(len(times), [consecutive]))
    bursts = np.where(in_burst, run_lengths[pairs[:, 0]], np.inf)

    linked = np.flatnonzero(copies | same_scene | in_burst | (scores.texture >= SAME_OBJECT))
    graph = Graph(pairs[linked], scores.texture[linked], same_scene[linked], faithful[linked], bursts[linked])
    kept = linked[prune(graph, descriptors, bare=_is_bare(len(signatures), pairs, scores))]
    ordered = np.sort(pairs[kept], axis=1).astype(np.int64)
    return Links(ordered[copies[kept]], ordered[~copies[kept]])


def _resolution(sizes: Ints, pairs: Ints) -> Floats:
    """1 where both images of a pair are large enough, and less as the smaller one shrinks."""
    return np.minimum(np.sqrt(sizes.prod(axis=1))[pairs].min(axis=1) / SMALL_SIDE, 1)


def _find_copies(sizes: Ints, pairs: Ints, scores: Comparison) -> tuple[Bools, Bools]:
    """The pairs that an edit explains, and those of them that differ by no more than JPEG noise."""
    # A second shot moves the frame; an edit keeps it or cuts into it.
    zooms, shifts = np.abs(scores.warps[:, [0, 1], [0, 1]]) - 1, np.abs(scores.warps[:, :, 2])
    nested = np.minimum((shifts + zooms).max(axis=1), (shifts - zooms).max(axis=1)) <= OVERHANG
    resized = (sizes[pairs[:, 0]] != sizes[pairs[:, 1]]).any(axis=1)
    # A crop that was scaled back to its old size has zoomed on both axes.
    cropped = np.where(resized, np.abs(zooms).max(axis=1), np.abs(zooms).min(axis=1)) > CROPPED
    allowance = np.clip(
        ALLOWANCE_PER_BRIGHTENING * scores.brightening * (scores.brightening > BRIGHTENED),
        np.where(cropped, CROP_ALLOWANCE, RESIZE_ALLOWANCE * resized),
        LARGEST_ALLOWANCE,
    )
    resolution = _resolution(sizes, pairs)
    excess = scores.residual - COPY_RESIDUAL / resolution
    faithful = nested & (scores.texture >= SAME_OBJECT * resolution) & (excess <= 0)
    edited = nested & (scores.texture >= EDITED_TEXTURE) & (excess <= allowance * scores.contrast)
    return faithful | edited, faithful


def _is_bare(count: int, pairs: Ints, scores: Comparison) -> bool:
    """Whether nearly all images match others in shape with little texture to go by, as drawings do."""
    bare = (scores.shapes >= BURST_SHAPES) & (scores.coverage < BARE_COVERAGE)
    textured = scores.coverage >= BARE_COVERAGE
    return len(np.setdiff1d(pairs[bare], pairs[textured])) > DOMINANT_SHARE * count
