"""Small tables whose right results are known."""

import numpy as np
import pytest
from helpers import class_table, kinds, message

import fieldsight
from fieldsight import FieldsightError, compare, evaluate
from fieldsight.stats.estimates import Estimate


def test_three_shapes():
    shapes = np.array(["circle", "square", "triangle"])
    result = evaluate(
        {"label": shapes[[0, 0, 0, 0, 0, 1, 1, 2]], "predicted": shapes[[0, 0, 0, 0, 1, 1, 0, 0]]}
    )
    assert result.confusion == [[4, 1, 0], [1, 1, 0], [1, 0, 0]]
    assert [(c.support, c.recall.value) for c in result.per_class.values()] == [(5, 0.8), (2, 0.5), (1, 0)]
    assert (result.metrics["accuracy"].value, result.baseline_accuracy) == (0.625, 0.625)
    assert result.metrics["macro_recall"].value == pytest.approx(1.3 / 3)
    assert [error.id for error in result.errors] == ["4", "6", "7"]
    assert result.per_class["triangle"].precision == Estimate()
    assert result.per_class["triangle"].recall.high > 0.9
    assert "triangle" in message(result, "too_few_images")


def test_auroc_of_good_images_alone_is_undefined_with_the_reason():
    result = evaluate({"label": ["good"] * 6, "score": np.arange(6.0)}, positive="defect")
    assert result.metrics["auroc"] == Estimate()
    assert "two classes" in message(result, "undefined")


@pytest.mark.parametrize("declared", [2, 5])
def test_unseen_classes_do_not_move_macro_f1(declared):
    result = evaluate(class_table([0, 0, 1, 1], np.eye(declared)[[0, 1, 1, 1]]))
    assert result.metrics["macro_f1"].value == pytest.approx(0.7333, abs=1e-4)
    assert ("class_not_evaluated" in kinds(result)) == (declared == 5)
    assert len(result.per_class) == declared
    assert "top5_accuracy" not in result.metrics


def test_all_predicted_good():
    defect = evaluate({"label": ["good"] * 3 + ["bad"] * 2, "predicted": ["good"] * 5}).per_class["bad"]
    assert (defect.precision.value, defect.recall.value, defect.f1.value) == (None, 0, 0)


def test_scores_are_never_taken_for_logits_or_clipped():
    result = evaluate(
        {"label": ["good", "good", "bad", "bad"], "score": [0.2, 0.95, 1.1, 1.6]}, positive="bad"
    )
    assert result.metrics["auroc"].value == 1
    assert result.metrics["auroc"].low < 0.5


def test_one_group_says_almost_nothing_about_an_area():
    table = {"label": list("abab"), "score": [1, 2, 3, 0.5], "lot": ["x"] * 4}
    auroc = evaluate(table, positive="b", group="lot").metrics["auroc"]
    assert auroc.high - auroc.low > 0.9


def test_certain_and_wrong():
    result = evaluate({"label": ["0", "1", "1", "1"], "prob.1": [0, 0, 1, 1]})
    assert result.metrics["ece"].value == 0.25
    assert result.metrics["nll"].value == pytest.approx(-np.log(np.finfo(float).eps) / 4)


def test_a_confidence_on_a_bin_edge_belongs_to_the_lower_bin():
    result = evaluate({"label": ["a", "a"], "predicted": ["a", "b"], "confidence": [0.6, 0.59]})
    assert result.metrics["ece"].value == pytest.approx(0.095)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"label": ["a", "b"], "prob.a": [0.5, np.nan], "prob.b": [0.5, 0.5]}, "row 1"),
        ({"label": ["a", "b"], "prob.a": [0.5, 0.3], "prob.b": [0.5, 0.3]}, "row 1.*sum to 0.6"),
        ({"label": ["a", "c"], "prob.a": [0.5, 0.5], "prob.b": [0.5, 0.5]}, 'row 1.*"c" is not one'),
        ({"label": ["a", "b"], "prob.a": [50, 30], "prob.b": [50, 70]}, "outside 0 to 1"),
        ({"id": ["x", "x"], "label": ["a", "b"], "predicted": ["a", "b"]}, "row 1.*repeats row 0"),
        ({"label": ["a", ""], "predicted": ["a", "b"]}, "row 1.*empty"),
        ({"label": [], "predicted": []}, "empty"),
        ({"label": ["a"], "guess": ["a"]}, "--column"),
        ({"label": ["a", "b"], "score": [1, 2]}, "--positive"),
    ],
)
def test_bad_tables_are_refused(table, cause):
    with pytest.raises(FieldsightError, match=cause):
        evaluate(table)


def test_rounded_probabilities_are_accepted():
    assert evaluate(class_table([0], [[0.13] * 8])).images == 1


def test_a_class_predicted_as_a_float_matches_its_label():
    assert evaluate({"label": ["1", "0"], "predicted": ["1.0", "0.0"]}).metrics["accuracy"].value == 1


def pair(truth, logits):
    rows = np.arange(len(truth))
    return class_table(truth, logits, "logit", id=rows), class_table(
        truth, logits, "logit", id=rows + len(rows)
    )


@pytest.mark.parametrize("scale", [1, 1e8])
def test_error_free_validation_claims_no_certainty(scale):
    truth = np.arange(40) % 2
    table, validation = pair(truth, 6 * scale * np.eye(2)[truth])
    result = evaluate(table, validation=validation)
    assert 0 < result.temperature < np.inf
    assert result.metrics["mean_confidence"].value == pytest.approx(41 / 42)
    assert "error_free_validation" in kinds(result)


def test_the_temperature_of_three_in_four():
    table, validation = pair([0] * 75 + [1] * 25, [[4, 0]] * 100)
    result = evaluate(table, validation=validation)
    assert result.temperature == pytest.approx(3.641, abs=5e-4)
    assert result.metrics["mean_confidence"].value == pytest.approx(0.75)


def test_a_model_worse_than_chance_keeps_a_positive_temperature_and_its_classes():
    table, validation = pair([1] * 20, [[4, 0]] * 20)
    result = evaluate(table, validation=validation)
    assert 0 < result.temperature < np.inf
    assert result.confusion == [[0, 0], [20, 0]]


def test_the_overconfident_ten_class_model():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 10, 5000)
    logits = rng.normal(0, 1, (5000, 10))
    logits[np.arange(5000), truth] += rng.normal(2.2, 1.2, 5000)
    result = evaluate(
        class_table(truth[2500:], 3 * logits[2500:], "logit"),
        validation=class_table(truth[:2500], 3 * logits[:2500], "logit"),
    )
    names = ("accuracy", "mean_confidence", "ece")
    assert [round(result.uncalibrated[name].value, 3) for name in names] == [0.666, 0.810, 0.144]
    assert [round(result.metrics[name].value, 3) for name in names] == [0.666, 0.645, 0.038]
    assert round(result.temperature, 2) == 1.92


def test_validation_rows_in_the_test_table_are_refused():
    rng = np.random.default_rng(0)
    table = {"label": rng.integers(0, 2, 200), "score": rng.normal(size=200)}
    other = {"label": table["label"], "score": rng.normal(size=200)}
    for test, validation, options, cause in (
        (table, {name: values[:50] for name, values in table.items()}, {}, "repeats rows"),
        ({**table, "id": np.arange(200)}, {**other, "id": np.arange(199, 399)}, {}, "row 0.*also in"),
        (
            {**table, "lot": np.arange(200)},
            {**other, "lot": np.arange(199, 399)},
            {"group": "lot"},
            "lot is also in",
        ),
    ):
        with pytest.raises(FieldsightError, match=cause):
            evaluate(test, validation=validation, positive="1", **options)


def test_slices_come_worst_first_and_only_a_real_gap_is_called_one():
    rng = np.random.default_rng(0)
    camera = rng.integers(0, 8, 4000)
    right = rng.random(4000) < np.where(camera == 5, 0.75, 0.9)
    result = evaluate(
        {"label": ["a"] * 4000, "predicted": np.where(right, "a", "b"), "Camera": camera}, slice="camera"
    )
    assert (result.slices[0].value, result.slices[0].images) == ("5", (camera == 5).sum())
    assert result.slices[0].metrics["accuracy"].value == pytest.approx(right[camera == 5].mean())
    assert kinds(result).count("weak_slice") == 1
    assert result.errors[0]["Camera"] == str(camera[int(result.errors[0].id)])


def test_many_slices_of_correlated_noise_seldom_raise_a_finding():
    alarms = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        part = np.arange(200).repeat(5)
        table = {
            "label": ["a"] * 1000,
            "predicted": np.where(rng.random(200) < 0.8, "a", "b")[part],
            "part": part,
            "day": part % 10,
        }
        alarms += any(s.significant for s in evaluate(table, group="part", slice="day", resamples=20).slices)
    assert alarms <= 4


def test_precision_at_a_field_prevalence_follows_bayes():
    table = {
        "label": ["bad"] * 100 + ["good"] * 100,
        "predicted": ["bad"] * 90 + ["good"] * 105 + ["bad"] * 5,
    }
    precision = evaluate(table, prevalence=0.01).at_prevalence[0].precision
    assert precision.value == pytest.approx(0.009 / (0.009 + 0.99 * 0.05))
    assert 0.05 < precision.low < precision.value < precision.high < 0.4


def test_compare_pairs_rows_by_id_and_so_sees_a_small_gain():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, 1000)
    first = np.where(rng.random(1000) < 0.7, truth, 1 - truth)
    second = np.where(rng.random(1000) < 0.07, truth, first)
    order = rng.permutation(1000)
    a, b = (
        {"id": np.arange(1000), "label": truth, "predicted": first},
        {"id": order, "label": truth[order], "predicted": second[order]},
    )
    result = compare(a, b)
    assert result.differences["accuracy"].value == pytest.approx(
        np.mean(second == truth) - np.mean(first == truth)
    )
    assert result.metrics_b["accuracy"].low < result.metrics_a["accuracy"].high
    assert result.verdict.startswith("B is better")
    assert compare(b, a).verdict.startswith("A is better")
    assert compare(a, a).verdict.startswith("No clear difference")
    with pytest.raises(FieldsightError, match="not in B"):
        compare(a, {**b, "id": order + 1})
    with pytest.raises(FieldsightError, match="another label"):
        compare(a, {**b, "label": truth})


def test_a_difference_of_shares_stays_within_one():
    a, b = ({"label": ["x", "y"], "predicted": predicted} for predicted in (["x", "x"], ["y", "y"]))
    gap = fieldsight.compare(a, b).differences["accuracy"]
    assert (gap.value, gap.low, gap.high) == (0, -1, 1)
