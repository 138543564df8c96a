import krippendorff
import numpy as np
import polars as pl
import pytest
from helpers import DATA, needs_data
from statsmodels.stats import inter_rater

from fieldsight import FieldsightError, agreement


def votes(seed, items=200, raters=3):
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, items, p=[0.6, 0.3, 0.1])
    return np.where(rng.random((raters, items)) < 0.7, truth, rng.integers(0, 3, (raters, items))).astype(
        float
    )


def wide(matrix):
    return dict(zip("abcd", matrix, strict=False))


def assert_equals_references(result, matrix):
    assert result.krippendorff_alpha.value == pytest.approx(
        krippendorff.alpha(matrix, level_of_measurement="nominal"), abs=1e-9
    )
    both = matrix[:2, ~np.isnan(matrix[:2]).any(axis=0)].T.astype(int)
    assert result.pairs[0].cohen_kappa.value == pytest.approx(
        inter_rater.cohens_kappa(inter_rater.to_table(both)[0]).kappa, abs=1e-9
    )
    if not np.isnan(matrix).any():
        assert result.fleiss_kappa.value == pytest.approx(
            inter_rater.fleiss_kappa(inter_rater.aggregate_raters(matrix.T)[0]), abs=1e-9
        )


@pytest.mark.parametrize("missing", [0, 0.3])
def test_wide_and_long_tables_equal_the_references(missing):
    matrix = votes(0, raters=4)
    matrix[np.random.default_rng(1).random(matrix.shape) < missing] = np.nan
    long = {
        "image": np.tile(np.arange(200), 4),
        "Rater": np.repeat(list("abcd"), 200),
        "label": matrix.ravel(),
    }
    for table in (wide(matrix), long):
        assert_equals_references(agreement(table), matrix)


@needs_data
def test_real_votes():
    file, raters = DATA / "predictions" / "cifar10n-votes.csv", [f"random_label{n}" for n in (1, 2, 3)]
    assert_equals_references(
        agreement(file, raters=",".join(raters)), pl.read_csv(file)[raters].to_numpy().T.astype(float)
    )


def test_intervals_cover_the_truth():
    truth = agreement(wide(votes(1000, 100_000)), resamples=20).fleiss_kappa.value
    found = [agreement(wide(votes(seed, 80)), resamples=300).fleiss_kappa for seed in range(150)]
    assert 0.9 <= np.mean([kappa.low <= truth <= kappa.high for kappa in found]) <= 0.99


def test_disputes_are_listed_worst_first():
    result = agreement({"id": list("wxyz"), "a": list("pppq"), "b": list("pqqq"), "c": list("pqrq")})
    assert [(dispute.id, dispute.votes) for dispute in result.disputed] == [
        ("y", {"p": 1, "q": 1, "r": 1}),
        ("x", {"p": 1, "q": 2}),
    ]
    assert (
        result.disputed_classes[0].a,
        result.disputed_classes[0].b,
        result.disputed_classes[0].images,
    ) == ("p", "q", 2)


def test_full_agreement_on_a_few_images_proves_little():
    kappa = agreement({"a": list("pqpq"), "b": list("PQPQ")}).fleiss_kappa
    assert (kappa.value, kappa.low < 0.3) == (1, True)
    assert agreement({"a": list("pp"), "b": list("pp")}).fleiss_kappa.value is None


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"a": ["p"]}, "two raters"),
        ({"a": ["p", None], "b": [None, "p"]}, "No image has two votes"),
        ({"id": [1, 1], "rater": ["a", "a"], "label": ["p", "q"]}, "two labels"),
        ({"a": ["p", "q"], "b": ["p", "q"], "site": ["north", "south"]}, '"site" does not look like'),
    ],
)
def test_bad_tables_are_refused(table, cause):
    with pytest.raises(FieldsightError, match=cause):
        agreement(table)
