"""A bounded set of patches that leaves no other patch far away (greedy k-centres; Roth and others, 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.parallel import map_ordered

POOL = 12  # times the coreset: the patches held at once, whatever the number of images
BLOCK, CENTRES_AT_ONCE = 1024, 512  # keeps a block of products in the processor's cache
ROUNDS = 16
# Picking one patch at a time would take a pass over all of them for each. A round picks many, and drops
# those that lie this much nearer to another pick than to the coreset.
CROWDED = 0.85


@dataclass(frozen=True)
class Patches:
    points: Floats  # (patches, dimensions)
    image: Ints
    cell: Ints  # the place in its image's grid, row by row

    @classmethod
    def of(cls, image: int, points: Floats) -> "Patches":
        return cls(points, np.full(len(points), image), np.arange(len(points)))

    @classmethod
    def joined(cls, parts: Sequence["Patches"]) -> "Patches":
        return cls(
            *(np.concatenate([getattr(part, name) for part in parts]) for name in ("points", "image", "cell"))
        )

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Ints | Bools) -> "Patches":
        return Patches(self.points[rows], self.image[rows], self.cell[rows])


def squared_lengths(points: Floats) -> Floats:
    return np.einsum("ij,ij->i", points, points)


def squared_distances(points: Floats, centres: Floats) -> Floats:
    return np.maximum(
        points @ (-2 * centres.T) + squared_lengths(centres) + squared_lengths(points)[:, None], 0
    )


class Coreset:
    """Whenever the pool fills, it shrinks to its own coreset, so memory does not grow with the images."""

    def __init__(self, size: int, seed: int) -> None:
        self._size = size
        self._rng = np.random.default_rng(seed)
        self._pool: list[Patches] = []

    def add(self, patches: Patches) -> None:
        self._pool.append(patches)
        if sum(map(len, self._pool)) > POOL * self._size:
            self._shrink(3 * self._size // 2)

    def result(self) -> Patches:
        self._shrink(self._size)
        return self._pool[0]

    def _shrink(self, size: int) -> None:
        self._pool = [Patches.joined(self._pool)]
        self._pool = [_cover(self._pool[0], size, self._rng)]


def _cover(patches: Patches, size: int, rng: np.random.Generator) -> Patches:
    if len(patches) <= size:
        return patches
    points, lengths = patches.points, squared_lengths(patches.points)
    gaps = np.full(len(points), np.inf, np.float32)
    picks = rng.permutation(len(points))[: max(1, size // 128)]
    chosen = picks
    while len(picks) and len(chosen) < size:
        _close_gaps(gaps, points, lengths, picks)
        gaps[picks] = 0
        farthest = np.argsort(-gaps, kind="stable")[:size]
        # The very farthest patches are near twins of each other, so half are drawn from a wider circle.
        half = max(1, size // ROUNDS)
        tried = farthest[np.union1d(np.arange(half), rng.permutation(size)[:half])]
        crowded = np.tril(
            squared_distances(points[tried], points[tried]) < CROWDED**2 * gaps[tried, None], -1
        )
        picks = tried[~crowded.any(axis=1) & (gaps[tried] > 1e-5)][: size - len(chosen)]
        chosen = np.concatenate([chosen, picks])
    return patches[chosen]


def _close_gaps(gaps: Floats, points: Floats, lengths: Floats, picks: Ints) -> None:
    centres = [
        (-2 * points[part], lengths[part, None])
        for part in np.array_split(picks, 1 + len(picks) // CENTRES_AT_ONCE)
    ]

    def close(start: int) -> None:
        block = slice(start, start + BLOCK)
        for doubled, offsets in centres:
            products = doubled @ points[block].T
            products += offsets
            np.minimum(gaps[block], products.min(axis=0) + lengths[block], out=gaps[block])

    for _ in map_ordered(close, range(0, len(points), BLOCK)):
        pass
