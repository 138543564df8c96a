"""The classifier's head: ridge regression on Gaussian similarities to training images.

Group folds inside train choose every setting. They need no second pass over the images: each fold's
normal equations are summed once, and a fit without that fold subtracts its share.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize, special

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.runtime.embedding import Embedded

FOLDS = 5
RIDGES = (0.003, 0.03, 0.3)
BLOCK = 2048


@dataclass(frozen=True)
class Recipe:
    sharpness: float = 0.5  # similarity is exp(-sharpness * squared distance); two images lie about 2 apart
    weighted: bool = True  # every class weighs the same in training
    views: int = 1  # 4 adds the flipped copies
    ridge: float = RIDGES[1]


@dataclass(frozen=True)
class Head:
    recipe: Recipe
    coefficients: Floats  # (centres, classes)
    bias: Floats
    fold_logits: Floats  # of each training image, from a fit without its fold
    fold_novelty: Floats
    scored: Bools  # the images whose class such a fit had seen
    loss: float  # their log loss, with every class weighing the same


@dataclass(frozen=True)
class Problem:
    images: Embedded  # (images, views)
    labels: Ints  # every class occurs
    folds: Ints
    centres: Ints  # rows of `images`

    @property
    def shares(self) -> Floats:
        return np.bincount(self.labels) / len(self.labels)


def choose_head(problem: Problem, weighted: bool | None) -> Head:
    """Change one setting at a time, and keep the change where the folds' loss falls."""
    views = problem.images.norms.shape[1]
    best = fit_head(problem, Recipe(weighted=weighted is not False, views=views), RIDGES)
    changes: list[dict[str, float | bool]] = [{"sharpness": 1.0}, {"sharpness": 0.2}]
    if views > 1:
        changes.insert(0, {"views": 1})
    if weighted is None and problem.shares.max() > 1.2 * problem.shares.min():
        changes.append({"weighted": False})
    for change in changes:
        if change.get("sharpness") == 0.2 and best.recipe.sharpness != Recipe.sharpness:
            continue
        recipe = replace(best.recipe, **change)  # type: ignore[arg-type]
        best = min(best, fit_head(problem, recipe, (recipe.ridge,)), key=lambda head: head.loss)
    return best


def fit_head(problem: Problem, recipe: Recipe, ridges: tuple[float, ...]) -> Head:
    """The head with the best of these ridges."""
    labels, shares = problem.labels, problem.shares
    centres = problem.images[problem.centres, 0]
    class_weights = 1 / (shares * len(shares)) if recipe.weighted else np.ones(len(shares))
    prior = shares * class_weights
    among_centres = np.exp(-recipe.sharpness * centres.distances(centres), dtype=float)
    members = [np.flatnonzero(problem.folds == fold) for fold in np.unique(problem.folds)]

    def normal_equations(rows: Ints) -> tuple[Floats, Floats]:
        gram, moments = np.zeros_like(among_centres), np.zeros((len(among_centres), len(shares)))
        for block in np.array_split(rows, 1 + len(rows) * recipe.views // BLOCK):
            roots = np.sqrt(class_weights[labels[block]] / recipe.views).repeat(recipe.views)[:, None]
            distances = problem.images[block, : recipe.views].distances(centres).reshape(len(roots), -1)
            similar = np.exp(-recipe.sharpness * distances) * roots
            targets = (labels[block, None] == np.arange(len(shares))).repeat(recipe.views, axis=0) - prior
            gram += similar.T @ similar
            moments += similar.T @ (targets * roots)
        return gram, moments

    def solve(gram: Floats, moments: Floats, penalty: Floats, ridge: float) -> Floats:
        system = gram + ridge * penalty
        # The jitter covers identical images, and rounding in the single-precision distances.
        system[np.diag_indices_from(system)] += ridge * 1e-3
        return linalg.cho_solve(
            linalg.cho_factor(system.T, overwrite_a=True, check_finite=False), moments, check_finite=False
        )

    by_fold = [normal_equations(rows) for rows in members]
    gram, moments = (np.sum([equations[part] for equations in by_fold], axis=0) for part in (0, 1))
    scores = np.zeros((len(ridges), len(labels), len(shares)))
    novelty, scored = np.zeros(len(labels)), np.zeros(len(labels), bool)
    for rows, (own_gram, own_moments) in zip(members, by_fold, strict=True):
        kept = np.flatnonzero(problem.folds[problem.centres] != problem.folds[rows[0]])
        if not len(kept):
            continue
        square = np.ix_(kept, kept)
        others = ((gram - own_gram)[square], (moments - own_moments)[kept], among_centres[square])
        solutions = np.array([solve(*others, ridge) for ridge in ridges])
        for block in np.array_split(rows, 1 + len(rows) // BLOCK):
            distances = problem.images[block, 0].distances(centres[kept])
            scores[:, block], novelty[block] = (
                np.exp(-recipe.sharpness * distances) @ solutions,
                distances.min(axis=1),
            )
        scored[rows] = np.isin(labels[rows], np.delete(labels, rows))

    links = [_fit_link(fold_scores[scored], labels[scored], shares) for fold_scores in scores]
    best = int(np.argmin([loss for _, _, loss in links]))
    slope, bias, loss = links[best]
    coefficients = slope * solve(gram, moments, among_centres, ridges[best])
    return Head(
        replace(recipe, ridge=ridges[best]),
        coefficients,
        bias,
        slope * scores[best] + bias,
        novelty,
        scored,
        loss,
    )


def _fit_link(scores: Floats, labels: Ints, shares: Floats) -> tuple[float, Floats, float]:
    """A slope and biases that make out-of-fold scores logits at the natural prevalence, and their loss.

    The biases undo the shift that class weights cause, which no temperature could.
    """
    rows, classes = scores.shape
    start = np.append(1.5, np.log(shares))
    if not rows:
        return float(np.exp(start[0])), start[1:], 0.0
    # Half a row of doubt keeps the slope finite where the folds make no error.
    doubt = 0.5 / (rows + 1)
    targets = (labels[:, None] == np.arange(classes)) * (1 - doubt) + doubt * shares

    def loss(parameters: Floats) -> tuple[float, Floats]:
        slope, pull = np.exp(parameters[0]), 0.1 * (parameters - start)
        logs = special.log_softmax(slope * scores + parameters[1:], axis=1)
        residuals = np.exp(logs) - targets
        gradient = np.append(slope * np.vdot(residuals, scores), residuals.sum(axis=0)) + pull
        return float(pull @ (parameters - start) / 2 - np.vdot(targets, logs)) / rows, gradient / rows

    limits = [(-3, 5)] + [(None, None)] * classes
    fitted = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits).x
    slope, bias = float(np.exp(fitted[0])), fitted[1:]
    balanced = special.log_softmax(slope * scores + bias - np.log(shares), axis=1)[np.arange(rows), labels]
    return slope, bias, float(-np.average(balanced, weights=1 / np.bincount(labels)[labels]))
