"""The classifier's head: ridge regression on Gaussian similarities to training images.

Group folds inside train choose every setting. They need no second pass over the images: each fold's
normal equations are summed once, and a fit without that fold subtracts its share.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import linalg

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.methods.link import fit_link
from fieldsight.runtime.embedding import Embedded

FOLDS = 5
RIDGES = (0.003, 0.03, 0.3)
BLOCK = 2048
FOCAL_FLOOR = 0.05  # so that an image that the first fit explains in full still holds its place


@dataclass(frozen=True)
class Recipe:
    sharpness: float = 0.5  # similarity is exp(-sharpness * squared distance); two images lie about 2 apart
    weighted: bool = True  # every class weighs the same in training
    views: int = 1  # 4 adds the flipped copies
    ridge: float = RIDGES[1]
    # The variance of an offset of each group's own, over that of one image. With it the head learns what
    # tells classes apart within a batch, rather than which batches are bad: three points of AUROC in the
    # solar cells' folds.
    group_effect: float = 0
    own_weight: float = 1  # of the image itself, where each other view weighs 1
    # "oversample" draws each image a random number of times, in place of its class's weight. "focal" fits
    # twice, and the second time weighs each image by the square of what the first left unexplained.
    remedy: str = ""


@dataclass(frozen=True)
class Head:
    recipe: Recipe
    coefficients: Floats  # (centres, classes)
    bias: Floats
    fold_logits: Floats  # of each training image, from a fit without its fold
    fold_novelty: Floats
    scored: Bools  # the images whose class such a fit had seen
    loss: float  # their log loss, with every class weighing the same
    probe_logits: Floats | None = None  # (images, probes, classes), out of fold too


@dataclass(frozen=True)
class Problem:
    images: Embedded  # (images, views)
    labels: Ints  # every class occurs
    groups: Ints
    folds: Ints
    centres: Ints  # rows of `images`
    probes: int = 0  # the last views, which are scored and never learned from
    picked: Bools | None = None  # the images that are there because a model doubted them
    seed: int = 0

    @property
    def natural(self) -> Bools:
        """The images that show how common each class is: those not picked, where a class has any."""
        if self.picked is None:
            return np.ones(len(self.labels), bool)
        return ~self.picked | ~np.isin(self.labels, self.labels[~self.picked])

    @property
    def shares(self) -> Floats:
        return np.bincount(self.labels) / len(self.labels)

    @property
    def mixed_share(self) -> float:
        """The share of images whose group holds more than one class."""
        classes = len(self.shares)
        kinds = np.bincount(np.unique(self.groups * classes + self.labels) // classes)
        return float(np.mean(kinds[self.groups] > 1))


@dataclass(frozen=True)
class Equations:
    """Sums over some images: the normal equations, and the total similarity to each centre."""

    gram: Floats
    moments: Floats
    similarity: Floats
    images: int

    def combined(self, other: "Equations", sign: int = 1) -> "Equations":
        return Equations(
            *(
                mine + sign * theirs
                for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
            )
        )

    def on(self, centres: Ints) -> "Equations":
        return Equations(
            self.gram[np.ix_(centres, centres)], self.moments[centres], self.similarity[centres], self.images
        )

    def solve(self, penalty: Floats, ridge: float) -> tuple[Floats, Floats]:
        """Coefficients, and the offsets that centre their scores on these images, so that all fits agree."""
        system = self.gram + ridge * penalty
        # The jitter covers identical images, and rounding in the single-precision distances.
        system[np.diag_indices_from(system)] += ridge * 1e-3
        factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        coefficients = linalg.cho_solve(factor, self.moments, check_finite=False)
        return coefficients, -self.similarity @ coefficients / self.images


def choose_head(problem: Problem, weighted: bool | str | None) -> Head:
    """Change one setting at a time, and keep the change where the folds' loss falls.

    `weighted` may name a remedy, which then stays.
    """
    views = problem.images.norms.shape[1] - problem.probes
    remedy = weighted if isinstance(weighted, str) else ""
    best = fit_head(problem, Recipe(weighted=weighted is not False, views=views, remedy=remedy), RIDGES)

    def attempt(ridges: tuple[float, ...] = (), **change: Any) -> bool:
        nonlocal best
        head = fit_head(problem, replace(best.recipe, **change), ridges or (best.recipe.ridge,))
        best = min(best, head, key=lambda found: found.loss)
        return best is head

    if problem.mixed_share > 0.2 and attempt(RIDGES, group_effect=1.0):
        attempt(group_effect=20.0)
    if views > 1:
        attempt(views=1)
    if not attempt(sharpness=1.0):
        attempt(sharpness=0.2)
    if weighted is None and problem.shares.max() > 1.2 * problem.shares.min():
        attempt(weighted=False)
    return best


def fit_head(problem: Problem, recipe: Recipe, ridges: tuple[float, ...]) -> Head:
    """The head with the best of these ridges."""
    labels, centres = problem.labels, problem.images[problem.centres, 0]
    penalty = np.exp(-recipe.sharpness * centres.distances(centres), dtype=float)
    members = [np.flatnonzero(problem.folds == fold) for fold in np.unique(problem.folds)]
    weights = _class_weights(problem, recipe)[labels]
    if recipe.remedy == "oversample":
        weights = np.random.default_rng(problem.seed).poisson(weights).astype(float)
    by_fold = [_equations(problem, recipe, rows, weights) for rows in members]

    def refocused(equations: Equations, rows: Ints, kept: Ints) -> Equations:
        """The focal remedy's second pass, over the rows and centres of the first."""
        if recipe.remedy != "focal":
            return equations
        first = equations.solve(penalty[np.ix_(kept, kept)], ridges[len(ridges) // 2])[0]
        missed = 1 - (problem.shares * _class_weights(problem, recipe))[labels]
        for block in np.array_split(rows, 1 + len(rows) // BLOCK):
            similar = np.exp(-recipe.sharpness * problem.images[block, 0].distances(centres[kept]))
            missed[block] -= (similar @ first)[np.arange(len(block)), labels[block]]
        focus = np.clip(missed, FOCAL_FLOOR, 1) ** 2
        return _equations(problem, recipe, rows, weights * focus / focus[rows].mean()).on(kept)

    whole = reduce(Equations.combined, by_fold)
    every = np.arange(len(labels))
    judged = [0, *range(-problem.probes, 0)]
    scores = np.zeros((len(judged), len(ridges), len(labels), len(problem.shares)))
    novelty, scored = np.zeros(len(labels)), np.zeros(len(labels), bool)
    for rows, own in zip(members, by_fold, strict=True):
        kept = np.flatnonzero(problem.folds[problem.centres] != problem.folds[rows[0]])
        if not len(kept):
            continue
        others = refocused(whole.combined(own, -1).on(kept), np.delete(every, rows), kept)
        among_kept = penalty[np.ix_(kept, kept)]
        coefficients, offsets = map(
            np.array, zip(*(others.solve(among_kept, ridge) for ridge in ridges), strict=True)
        )
        for block in np.array_split(rows, 1 + len(rows) // BLOCK):
            for view, found in zip(judged, scores, strict=True):
                distances = problem.images[block, view].distances(centres[kept])
                found[:, block] = np.exp(-recipe.sharpness * distances) @ coefficients + offsets[:, None]
            novelty[block] = problem.images[block, 0].novelty(centres[kept])
        scored[rows] = np.isin(labels[rows], np.delete(labels, rows))

    natural = problem.natural
    linked, shares = scored & natural, np.bincount(labels[natural]) / natural.sum()
    links = [fit_link(fold_scores[linked], labels[linked], shares) for fold_scores in scores[0]]
    best = int(np.argmin([link.loss for link in links]))
    whole = refocused(whole, every, np.arange(len(penalty)))
    link, (coefficients, offsets) = links[best], whole.solve(penalty, ridges[best])
    return Head(
        replace(recipe, ridge=ridges[best]),
        link.slope * coefficients,
        link(offsets),
        link(scores[0, best]),
        novelty if problem.images.fold_novelty is None else problem.images.fold_novelty,
        scored,
        link.loss,
        link(scores[1:, best]).swapaxes(0, 1),
    )


def _class_weights(problem: Problem, recipe: Recipe) -> Floats:
    shares = problem.shares
    return 1 / (shares * len(shares)) if recipe.weighted else np.ones(len(shares))


def _equations(problem: Problem, recipe: Recipe, rows: Ints, image_weights: Floats) -> Equations:
    centres, shares = problem.images[problem.centres, 0], problem.shares
    class_weights = _class_weights(problem, recipe)
    view_weights = np.append(recipe.own_weight, np.ones(recipe.views - 1))
    view_weights /= view_weights.sum()
    count = len(problem.centres)
    gram, moments, similarity = np.zeros((count, count)), np.zeros((count, len(shares))), np.zeros(count)
    rows = rows[np.argsort(problem.groups[rows], kind="stable")]
    # A group that straddles two blocks gets two offsets, which only weakens the remedy a little.
    for block in np.array_split(rows, 1 + len(rows) * recipe.views // BLOCK):
        similar = np.exp(
            -recipe.sharpness * problem.images[block, : recipe.views].distances(centres), dtype=float
        )
        similarity += similar[:, 0].sum(axis=0)
        weights = image_weights[block, None]
        targets = (problem.labels[block, None] == np.arange(len(shares))) - shares * class_weights
        weighted = weights * (view_weights @ similar)
        similar *= np.sqrt(weights * view_weights)[:, :, None]
        flat = similar.reshape(-1, count)
        gram += flat.T @ flat
        moments += weighted.T @ targets
        if recipe.group_effect:
            # Woodbury's identity takes each group's offset out of the equations.
            starts = np.unique(problem.groups[block], return_index=True)[1]
            totals, pulls, sizes = (
                np.add.reduceat(part, starts) for part in (weighted, weights * targets, weights)
            )
            shrunk = totals / (1 / recipe.group_effect + sizes)
            gram -= shrunk.T @ totals
            moments -= shrunk.T @ pulls
    return Equations(gram, moments, similarity, len(rows))
