from dataclasses import replace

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


@pytest.mark.parametrize("weighted", [True, False, "oversample", "focal"])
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


def rare_class(count=200):
    rng = np.random.default_rng(0)
    labels = (rng.random(count) < 0.2).astype(int)
    return rng.normal(labels[:, None], 1, (count, 20)) / 5, labels, np.arange(count)


@pytest.mark.parametrize("remedy", ["oversample", "focal"])
def test_a_remedy_is_weighted_kernel_regression_that_never_reads_the_fold(remedy):
    points, labels, groups = rare_class()
    head = fit_head(problem(points, labels, groups), Recipe(remedy=remedy), (0.1,))
    held, kernel = groups % 5 == 0, np.exp(-0.5 * cdist(points, points, "sqeuclidean"))
    balanced, among = (100 / np.bincount(labels))[labels], kernel[~held][:, ~held]

    def solved(weights):
        return np.linalg.solve(weights[:, None] * among + 0.1 * np.eye(160), weights * (labels[~held] - 0.5))

    weights = np.random.default_rng(0).poisson(balanced)[~held]
    if remedy == "focal":
        focus = (
            np.clip(
                (labels[~held] - 0.5 - among @ solved(balanced[~held])) * (2 * labels[~held] - 1), 0.05, 1
            )
            ** 2
        )
        weights = balanced[~held] * focus / focus.mean()
    assert np.corrcoef(kernel[held][:, ~held] @ solved(weights), head.fold_logits[held, 1])[0, 1] > 0.9999


def test_images_picked_in_review_do_not_change_how_common_a_class_is_taken_to_be():
    rng = np.random.default_rng(0)
    labels = np.append(rng.random(500) < 0.1, np.ones(200)).astype(int)
    posed = problem(rng.normal(0.5 * labels[:, None], 1, (700, 4)) / 2, labels, np.arange(700))
    head = fit_head(replace(posed, picked=np.arange(700) >= 500), Recipe(), (0.3,))
    assert special.softmax(head.fold_logits[:500], axis=1)[:, 1].mean() == pytest.approx(
        labels[:500].mean(), abs=0.01
    )


def test_a_probe_is_scored_out_of_fold_and_never_learned_from():
    points, labels, groups = rare_class()
    plain = problem(points, labels, groups)
    views = Embedded.exactly(np.stack([points, -points, points], axis=1))
    head = choose_head(replace(plain, images=views, probes=2), None)
    assert head.coefficients == pytest.approx(choose_head(plain, None).coefficients, abs=1e-4)
    assert head.probe_logits[:, 1] == pytest.approx(head.fold_logits)
