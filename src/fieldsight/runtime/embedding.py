"""From thousands of pooled features to a short embedding that keeps the distances between images."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fieldsight.arrays import Floats, Ints
from fieldsight.dataset.dataset import Dataset
from fieldsight.progress import announce
from fieldsight.runtime.features import Extractor

# Within about a point of no projection in the folds of three sets; each costs time at every prediction.
DIMENSIONS = 384
BLOCK = 128


@dataclass(frozen=True)
class Embedded:
    """Images as points. The squared distance of two is `norms + norms - 2 * points . points`.

    The norms are those before projection, so what the projection drops still counts as distance, and
    an image unlike any in training does not land in their midst.
    """

    points: Floats  # (..., DIMENSIONS)
    norms: Floats

    def __getitem__(self, rows: Ints | slice | tuple[Ints | slice, int | slice]) -> "Embedded":
        return Embedded(self.points[rows], self.norms[rows])

    def distances(self, centres: "Embedded") -> Floats:
        """Squared, with the centres on a new last axis."""
        products = self.points.reshape(-1, self.points.shape[-1]) @ (-2 * centres.points.T)
        products += self.norms.reshape(-1, 1)
        products += centres.norms
        return products.reshape(*self.norms.shape, -1)


@dataclass(frozen=True)
class Projection:
    mean: Floats
    scale: Floats
    axes: Floats  # (features, DIMENSIONS)

    def __call__(self, features: Floats) -> Embedded:
        standard = (features.astype(np.float32) - self.mean) * self.scale
        points = standard.reshape(-1, len(self.mean)) @ self.axes
        return Embedded(points.reshape(*features.shape[:-1], -1), np.einsum("...i,...i", standard, standard))


def embed(extractor: Extractor, images: Dataset, basis: Ints, views: int) -> tuple[Projection, Embedded]:
    """Fit a projection on the `basis` rows, and embed every image: (images, views, DIMENSIONS)."""
    paths, hashes = np.array(images["path"], object), np.array(images["hash"], object)

    def features(rows: Ints, done: int) -> Floats:
        announce("Extracting features", done, len(images))
        return extractor.features(paths[rows].tolist(), hashes[rows].tolist(), views)

    first = [features(basis[start : start + BLOCK], start) for start in range(0, len(basis), BLOCK)]
    projection = _principal_axes(np.concatenate([block[:, 0] for block in first]))
    blocks = [projection(block) for block in first]
    del first
    rest = np.setdiff1d(np.arange(len(images)), basis)
    blocks += [
        projection(features(rest[start : start + BLOCK], len(basis) + start))
        for start in range(0, len(rest), BLOCK)
    ]
    embedded = Embedded(np.concatenate([b.points for b in blocks]), np.concatenate([b.norms for b in blocks]))
    return projection, embedded[np.argsort(np.concatenate([basis, rest]))]


def _principal_axes(features: Floats) -> Projection:
    """Standardise so that the mean squared norm is 1, then keep the directions of most variance."""
    standard = features.astype(np.float32)
    mean, deviation = standard.mean(axis=0), standard.std(axis=0)
    # The floor keeps a channel that hardly fires from being blown up into noise.
    scale = 1 / (deviation + 0.1 * np.median(deviation) + 1e-4)
    scale /= np.linalg.norm(deviation * scale) or 1
    standard -= mean
    standard *= scale
    rows = len(standard)
    variances, vectors = linalg.eigh(
        standard @ standard.T, subset_by_index=(max(0, rows - DIMENSIONS), rows - 1)
    )
    variances = np.maximum(variances, 1e-4 * variances[-1] + 1e-12)
    return Projection(
        mean, scale.astype(np.float32), standard.T @ (vectors / np.sqrt(variances)).astype(np.float32)
    )
