"""From thousands of pooled features to a short embedding that keeps the distances between images."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.dataset.dataset import Dataset
from fieldsight.images.blanks import blank_frames
from fieldsight.progress import announce
from fieldsight.runtime.features import Extractor, Views, flips

# Within about a point of no projection in the folds of three sets; each costs time at every prediction.
DIMENSIONS = 384
TELLING_DIMENSIONS, TELLING_BASIS = 96, 768
# Images that shaped a projection lie closer together in it than new ones. A limit set on 80 such images
# flagged up to 12% of new ones in place of 1%; on 800, at most 1.6%.
REFITTED_UP_TO = 800
# On four sets, failed frames lay within 0.53 of the way to the training images, and real ones beyond 0.7.
BLANK_REACH = 0.65
NEIGHBOURS = 3


@dataclass(frozen=True)
class Embedded:
    """Images as points. The squared distance of two is `norms + norms - 2 * points . points`.

    The norms are those before projection, so what the projection drops still counts as distance, and
    an image unlike any in training does not land in their midst.
    """

    points: Floats  # (..., DIMENSIONS)
    norms: Floats
    telling: "Embedded | None" = None  # each image's first view, where the unfamiliar check measures it
    fold_novelty: Floats | None = None  # from projections that never saw the fold, where that matters
    reach: Floats | None = None  # a centre's distances are divided by this, to give novelty

    @classmethod
    def exactly(cls, points: Floats) -> "Embedded":
        return cls(points, np.einsum("...i,...i", points, points))

    @classmethod
    def joined(cls, parts: Sequence["Embedded"]) -> "Embedded":
        telling = [part.telling for part in parts if part.telling]
        return cls(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.norms for part in parts]),
            cls.joined(telling) if telling else None,
        )

    def __getitem__(self, rows: Ints | Bools | slice | tuple[Ints | slice, int | slice]) -> "Embedded":
        images = rows[0] if isinstance(rows, tuple) else rows
        reach = None if self.reach is None else self.reach[images]
        return Embedded(
            self.points[rows], self.norms[rows], self.telling and self.telling[images], None, reach
        )

    def novelty(self, centres: "Embedded") -> Floats:
        """The squared distance to the nearest centre, over its reach."""
        near = centres.telling or centres
        return ((self.telling or self).distances(near) / (1 if near.reach is None else near.reach)).min(
            axis=-1
        )

    def distances(self, centres: "Embedded") -> Floats:
        """Squared, with the centres on a new last axis."""
        products = self.points.reshape(-1, self.points.shape[-1]) @ (-2 * centres.points.T)
        products += self.norms.reshape(-1, 1)
        products += centres.norms
        return products.reshape(*self.norms.shape, -1)


@dataclass(frozen=True)
class Blanks:
    """Frames that show nothing. An image within a frame's radius is one too."""

    points: Floats  # (frames, features), standardised
    radii: Floats  # squared


@dataclass(frozen=True)
class Projection:
    mean: Floats
    scale: Floats
    axes: Floats  # (features, DIMENSIONS)
    telling: "Projection | None" = None
    blanks: Blanks | None = None
    shortcut: Floats | None = None  # from its parent's points to its own, which spares a pass over `axes`

    def standard(self, features: Floats) -> Floats:
        return (features.astype(np.float32) - self.mean) * self.scale

    def is_blank(self, features: Floats) -> Bools:
        if self.blanks is None:
            return np.zeros(len(features), bool)
        distances = Embedded.exactly(self.standard(features)).distances(Embedded.exactly(self.blanks.points))
        return np.any(distances < self.blanks.radii, axis=1)

    def __call__(self, features: Floats) -> Embedded:
        """Features are (images, features) or (images, views, features)."""
        standard = self.standard(features)
        points = standard.reshape(-1, len(self.mean)) @ self.axes
        return Embedded(
            points.reshape(*features.shape[:-1], -1),
            np.einsum("...i,...i", standard, standard),
            self.telling(features[:, 0] if features.ndim == 3 else features) if self.telling else None,
        )


def embed(
    extractor: Extractor,
    images: Dataset,
    basis: Ints,
    views: int,
    *,
    extra: Sequence[Views] = (),
    mixed: bool = False,
    guarded: bool = True,
    folds: Ints | None = None,
) -> tuple[Projection, Embedded]:
    """Fit a projection on the `basis` rows, and embed every image: (images, views, DIMENSIONS).

    The `extra` views follow the flipped ones; if `mixed`, the first of them shapes the projection too.
    A `guarded` projection also carries what the unfamiliar check needs.
    """
    paths, hashes = np.array(images["path"], object), np.array(images["hash"], object)

    def features(rows: Ints, done: int) -> Iterator[Floats]:
        for block in extractor.blocks(paths[rows].tolist(), hashes[rows].tolist(), flips(views), *extra):
            done += len(block)
            announce("Extracting features", done, len(images))
            yield block

    first = list(features(basis, 0))
    own = np.concatenate([block[:, 0] for block in first])
    sample, owners = own, basis
    if mixed:
        sample = np.vstack([own, *(block[::2, views] for block in first)])
        owners = np.append(basis, basis[::2])
    projection, labels, fold_novelty = _principal_axes(sample), images.labels().codes[owners], None
    if guarded:
        blanks = projection.standard(extractor.of_pixels(blank_frames(extractor.preprocess)))
        projection = replace(
            projection,
            telling=_telling_axes(sample, labels, projection),
            blanks=_with_radii(blanks, projection.standard(own)),
        )
        if folds is not None and folds.any() and len(basis) == len(images) <= REFITTED_UP_TO:
            fold_novelty = np.empty(len(images))
            for fold in np.unique(folds):
                held, learned = folds[basis] == fold, folds[owners] != fold
                telling = _telling_axes(sample[learned], labels[learned], _principal_axes(sample[learned]))(
                    own
                )
                centres = replace(telling[~held], reach=_reach(telling[~held], images.groups[basis][~held]))
                fold_novelty[basis[held]] = telling[held].novelty(centres)
    blocks = [projection(block) for block in first]
    del first, own, sample
    rest = np.setdiff1d(np.arange(len(images)), basis)
    blocks += map(projection, features(rest, len(basis)))
    embedded = Embedded.joined(blocks)[np.argsort(np.concatenate([basis, rest]))]
    if embedded.telling:
        reach = np.ones(len(images))
        reach[basis] = _reach(embedded.telling[basis], images.groups[basis])
        embedded = replace(embedded, telling=replace(embedded.telling, reach=reach))
    return projection, replace(embedded, fold_novelty=fold_novelty)


def _principal_axes(features: Floats) -> Projection:
    """Standardise so that the mean squared norm is 1, then keep the directions of most variance."""
    standard = features.astype(np.float32)
    mean, deviation = standard.mean(axis=0), standard.std(axis=0)
    # The floor keeps a channel that hardly fires from being blown up into noise.
    scale = 1 / (deviation + 0.1 * np.median(deviation) + 1e-4)
    scale /= np.linalg.norm(deviation * scale) or 1
    standard -= mean
    standard *= scale
    return Projection(mean, scale.astype(np.float32), _axes(standard, DIMENSIONS))


def _telling_axes(features: Floats, labels: Ints, parent: Projection) -> Projection:
    """A shorter projection, in which a feature counts by the share of its variance that classes explain.

    Another set's images are often near the training images overall, but seldom in what tells the classes
    apart: this halved the Office photos that a TrashNet model found familiar.
    """
    standard = parent.standard(features)
    members = (labels == np.unique(labels)[:, None]).astype(np.float32)
    sizes, variance = members.sum(axis=1), standard.var(axis=0)
    means = members @ standard / sizes[:, None]
    explained = (sizes / len(labels)) @ means**2 / (variance + 1e-12)
    weights = explained + 0.1 * explained.mean() + 1e-6  # no feature is ignored
    emphasis = np.sqrt(weights / (weights @ variance or 1))
    sample = standard[:: math.ceil(len(standard) / TELLING_BASIS)] * emphasis
    shortcut = parent.axes.T @ (emphasis[:, None] * _axes(sample, TELLING_DIMENSIONS))
    axes = parent.axes @ shortcut / emphasis[:, None]
    return Projection(parent.mean, parent.scale * emphasis, axes, shortcut=shortcut)


def _reach(centres: Embedded, groups: Ints) -> Floats:
    """Further where centres are sparse, so that odd kinds of image do not loosen the limit for common ones.

    The root of the spacing let through the fewest strangers on TrashNet and Office together.
    """
    apart = np.where(groups[:, None] == groups, np.inf, centres.distances(centres))
    nearest = np.sort(apart, axis=1)[:, :NEIGHBOURS].mean(axis=1)
    if not np.isfinite(nearest).all():  # too few groups
        return np.ones(len(groups))
    typical = max(float(np.median(nearest)), 1e-6)
    return np.sqrt(np.clip(nearest / typical, 0.25, 4))


def _with_radii(blanks: Floats, standard: Floats) -> Blanks:
    """Each frame reaches most of the way to the training images, less a stray blank or two among them."""
    distances = Embedded.exactly(blanks).distances(Embedded.exactly(standard))
    strays = min(max(2, len(standard) // 200), len(standard) // 10)
    return Blanks(blanks, BLANK_REACH * np.sort(distances, axis=1)[:, strays])


def _axes(standard: Floats, dimensions: int) -> Floats:
    rows = len(standard)
    variances, vectors = linalg.eigh(
        standard @ standard.T, subset_by_index=(max(0, rows - dimensions), rows - 1)
    )
    variances = np.maximum(variances, 1e-4 * variances[-1] + 1e-12)
    return standard.T @ (vectors / np.sqrt(variances)).astype(np.float32)
