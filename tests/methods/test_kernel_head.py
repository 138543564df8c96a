import numpy as np
import pytest
from scipy import special
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from fieldsight.methods.kernel_head import Problem, Recipe, choose_head, fit_head
from fieldsight.runtime.embedding import Embedded


def problem(points, labels, groups):
    return Problem(
        Embedded(points[:, None], (points**2).sum(axis=1)[:, None]),
        labels,
        groups,
        groups % 5,
        np.arange(len(labels)),
    )


@pytest.mark.parametrize("group_effect", [0, 3])
def test_a_fold_is_scored_as_by_plain_kernel_regression_without_it(group_effect):
    rng = np.random.default_rng(0)
    labels, groups = (rng.random(100) < 0.3).astype(int), np.arange(100) // 4
    points = rng.normal(labels[:, None], 1, (100, 20)) / 5
    head = fit_head(problem(points, labels, groups), Recipe(group_effect=group_effect), (0.1,))
    held, kernel = groups % 5 == 0, np.exp(-0.5 * cdist(points, points, "sqeuclidean"))
    noise = np.diag(2 * (np.bincount(labels) / 100)[labels]) + group_effect * (groups[:, None] == groups)
    expected = kernel[held][:, ~held] @ np.linalg.solve(
        (kernel + 0.1 * noise)[~held][:, ~held], labels[~held] - 0.5
    )
    assert np.corrcoef(expected, head.fold_logits[held, 1])[0, 1] > 0.9999


@pytest.mark.parametrize("weighted", [True, False])
def test_probabilities_are_true_to_the_natural_prevalence_whatever_the_weights(weighted):
    rng = np.random.default_rng(0)
    labels = (rng.random(20_600) < 0.1).astype(int)
    points = rng.normal(0.7 * labels[:, None], 1, (len(labels), 4)) / 2
    head = choose_head(problem(points[:600], labels[:600], np.arange(600)), weighted)
    similar = np.exp(-head.recipe.sharpness * cdist(points[600:], points[:600], "sqeuclidean"))
    assert special.softmax(similar @ head.coefficients + head.bias, axis=1)[:, 1].mean() == pytest.approx(
        labels[:600].mean(), abs=0.015
    )


def test_the_folds_choose_to_ignore_which_batches_are_bad():
    rng = np.random.default_rng(0)
    groups = np.arange(20).repeat(30)
    labels = (rng.random(600) < rng.beta(0.7, 0.7, 20)[groups]).astype(int)
    points = np.column_stack([rng.normal(labels, 0.7), rng.normal(size=(20, 6))[groups]]) / 3
    posed = problem(points, labels, groups)
    chosen, plain = choose_head(posed, None), fit_head(posed, Recipe(), (0.03, 0.3))
    assert chosen.recipe.group_effect > 0
    assert (
        roc_auc_score(labels, np.diff(chosen.fold_logits))
        > roc_auc_score(labels, np.diff(plain.fold_logits)) + 0.05
    )
