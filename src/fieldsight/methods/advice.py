"""Which class to collect next, from how the folds' recall grows with the number of groups."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from fieldsight.arrays import Bools
from fieldsight.findings import Finding, counted
from fieldsight.methods.kernel_head import Problem
from fieldsight.training.story import Advice

SHARES = (0.25, 0.5, 1.0)
DRAWS = 4
ADVISED_CLASSES = 6
FADING = 0.7  # a doubling is taken to gain this share of what the last one did
SHARPNESS, RIDGE = 0.5, 0.05


def learning_curves(
    problem: Problem, classes: Sequence[str], seed: int
) -> tuple[dict[float, float], list[Advice]]:
    """Macro recall by the share of groups, and what doubling each weak class may gain.

    The best comes first.
    """
    rows = problem.centres
    images, labels, folds = problem.images[rows, 0], problem.labels[rows], problem.folds[rows]
    groups = np.unique(problem.groups[rows], return_inverse=True)[1]
    similar = np.exp(-SHARPNESS * images.distances(images), dtype=float)
    targets = (labels[:, None] == np.arange(len(classes))) - 1 / len(classes)

    def recalls(used: Bools) -> np.ndarray:
        right = np.zeros(len(rows))
        for fold in np.unique(folds):
            fitted = np.flatnonzero(used & (folds != fold))
            if len(fitted):
                ridges = RIDGE * np.bincount(labels[fitted])[labels[fitted]] * len(classes) / len(fitted)
                weights = linalg.solve(
                    similar[np.ix_(fitted, fitted)] + np.diag(ridges), targets[fitted], assume_a="pos"
                )
                right[folds == fold] = (similar[np.ix_(folds == fold, fitted)] @ weights).argmax(
                    axis=1
                ) == labels[folds == fold]
        return np.bincount(labels, right, len(classes)) / np.maximum(
            np.bincount(labels, minlength=len(classes)), 1
        )

    # Draws come in pairs that keep opposite groups, which steadies their mean.
    luck = np.random.default_rng(seed).random((DRAWS // 2, groups.max() + 1))[:, groups]
    draws = [*luck, *(1 - luck)]
    whole = recalls(np.ones(len(rows), bool))
    curve = {
        share: float(np.mean([recalls(draw < share) for draw in draws]) if share < 1 else whole.mean())
        for share in SHARES
    }
    advice = [
        Advice(
            classes[label],
            len(np.unique(problem.groups[problem.labels == label])),
            FADING
            * max(
                0.0,
                float(whole.mean() - np.mean([recalls((labels != label) | (draw < 0.5)) for draw in draws])),
            ),
        )
        for label in np.argsort(whole, kind="stable")[:ADVISED_CLASSES]
    ]
    return curve, sorted(advice, key=lambda entry: -entry.gain / entry.groups)


def advice_finding(advice: Sequence[Advice]) -> Finding:
    best = next((entry for entry in advice if entry.gain >= 0.002), None)
    if best is None:
        return Finding(
            "collect_next", "In the folds, more images of any one class would gain next to nothing."
        )
    message = (
        f'Collect "{best.label}" next: {counted(best.groups, "more group")}, as many as it has, would add '
        f"roughly {100 * best.gain:.1f} points of macro recall, the most for each group."
    )
    return Finding("collect_next", message)
