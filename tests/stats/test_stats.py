import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from fieldsight.stats import bounds
from fieldsight.stats.ranking import rank
from fieldsight.stats.stratify import deal, group_folds


def test_evidence_needed_for_a_recall():
    for share, groups in ((0.9, 29), (0.95, 59), (0.99, 299)):
        assert bounds.trials_needed(share) == groups
        assert (bounds.misses_allowed(groups - 1, share), bounds.misses_allowed(groups, share)) == (-1, 0)


@pytest.mark.parametrize(("hits", "trials", "method"), [(0, 3, "beta"), (30, 30, "beta"), (12, 40, "wilson")])
def test_share_intervals_agree_with_statsmodels(hits, trials, method):
    assert bounds.share_interval(hits / trials, trials) == pytest.approx(
        proportion_confint(hits, trials, method=method)
    )


def test_holm_and_fisher_agree_with_their_references():
    p_values = np.random.default_rng(0).random(12) ** 3
    assert bounds.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
    assert bounds.fisher_p_value(3, 10, 80, 90) == pytest.approx(
        2 * stats.fisher_exact([[3, 7], [80, 10]], "less").pvalue
    )


def test_influences_are_the_derivatives_of_the_weighted_areas():
    rng = np.random.default_rng(0)
    positive = rng.random(60) < 0.3
    scores = np.round(rng.normal(positive), 1)
    ranking = rank(scores, positive)
    for area, value, influence in (
        (metrics.roc_auc_score, ranking.auroc, ranking.auroc_influence),
        (metrics.average_precision_score, ranking.average_precision, ranking.average_precision_influence),
    ):
        moved = [area(positive, scores, sample_weight=1 + 1e-6 * row) for row in np.eye(60)]
        assert (np.array(moved) - value) / 1e-6 == pytest.approx(influence, abs=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_four_mixed_groups_give_both_folds_every_class(seed):
    labels, groups = np.array([0, 0, 0, 1, 1, 2, 2, 2]), np.arange(4).repeat(2)
    folds = group_folds(labels, groups, 2, seed)
    assert [set(labels[folds == fold]) for fold in (0, 1)] == [{0, 1, 2}] * 2


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(0, 99))
def test_dealing_keeps_groups_whole_and_classes_everywhere(groups_per_class, seed):
    sizes = np.random.default_rng(seed).integers(1, 6, sum(groups_per_class))
    labels = np.arange(len(groups_per_class)).repeat(groups_per_class).repeat(sizes)
    groups = np.arange(len(sizes)).repeat(sizes)
    parts = deal(labels, groups, [0.65, 0.2, 0.15], seed)
    assert len(set(zip(groups, parts, strict=True))) == len(sizes)
    for label, count in enumerate(groups_per_class):
        assert set(parts[labels == label]) == set(range(min(count, 3)))


def test_dealing_gives_each_part_its_share_of_each_class():
    labels = np.arange(2).repeat([900, 100])
    parts = deal(labels, np.arange(1000), [0.65, 0.2, 0.15], 0)
    assert [np.bincount(parts[labels == label]).tolist() for label in (0, 1)] == [
        [585, 180, 135],
        [65, 20, 15],
    ]
