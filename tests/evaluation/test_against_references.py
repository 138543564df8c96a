import numpy as np
import polars as pl
import pytest
from helpers import DATA, class_table, needs_data
from scipy import optimize, special, stats
from sklearn import metrics

from fieldsight import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_equals_scikit_learn(result, truth, probabilities):
    classes, choice = probabilities.shape[1], probabilities.argmax(axis=1)
    columns = [1] if classes == 2 else range(classes)
    expected = {
        "accuracy": metrics.accuracy_score(truth, choice),
        "macro_recall": metrics.balanced_accuracy_score(truth, choice),
        "macro_precision": metrics.precision_score(truth, choice, average="macro", zero_division=np.nan),
        "macro_f1": metrics.f1_score(truth, choice, average="macro"),
        "auroc": np.mean([metrics.roc_auc_score(truth == k, probabilities[:, k]) for k in columns]),
        "average_precision": np.mean(
            [metrics.average_precision_score(truth == k, probabilities[:, k]) for k in columns]
        ),
        "nll": metrics.log_loss(truth, probabilities),
        "brier": metrics.brier_score_loss(truth, probabilities),
        "mean_confidence": probabilities.max(axis=1).mean(),
    }
    if classes > 5:
        expected["top5_accuracy"] = metrics.top_k_accuracy_score(truth, probabilities, k=5)
    gaps = stats.binned_statistic(
        -probabilities.max(axis=1),
        (choice == truth) - probabilities.max(axis=1),
        "sum",
        -np.arange(15, -1, -1) / 15,
    )
    expected["ece"] = np.abs(gaps.statistic).sum() / len(truth)
    assert {name: result.metrics[name].value for name in expected} == pytest.approx(expected, abs=1e-9)
    assert result.confusion == metrics.confusion_matrix(truth, choice).tolist()
    per_class = np.array(
        [[c.precision.value, c.recall.value, c.f1.value, c.support] for c in result.per_class.values()], float
    )
    np.testing.assert_allclose(
        per_class.T, metrics.precision_recall_fscore_support(truth, choice, zero_division=np.nan), atol=1e-9
    )
    assert all(
        figure.low <= figure.value <= figure.high
        for figure in result.metrics.values()
        if figure.value is not None
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_with_ties(seed):
    rng = np.random.default_rng(seed)
    classes = [2, 3, 7, 12][seed % 4]
    truth = rng.permutation(
        np.append(np.arange(classes), rng.choice(classes, 150, p=rng.dirichlet(np.ones(classes))))
    )
    probabilities = rng.multinomial(16, special.softmax(rng.normal(np.eye(classes)[truth] * 2), axis=1)) / 16
    result = evaluate(
        class_table(truth, probabilities, lot=rng.integers(0, 40, len(truth))), group=["lot"] * (seed % 2)
    )
    assert_equals_scikit_learn(result, truth, probabilities)
    curve = result.curves[0]
    assert np.trapezoid(curve.recall, curve.false_alarm_rate) == pytest.approx(
        result.per_class[curve.label].auroc.value, abs=1e-5
    )


@needs_data
@pytest.mark.parametrize("name", ["cifar10-vgg.csv", "cifar10-out-of-fold.csv"])
def test_real_probabilities(name):
    table, result = pl.read_csv(DATA / "predictions" / name), evaluate(DATA / "predictions" / name)
    truth = np.array([result.classes.index(label) for label in table["label"]])
    assert_equals_scikit_learn(result, truth, table.select(f"prob.{c}" for c in result.classes).to_numpy())


@needs_data
def test_a_thousand_classes_with_only_the_top_one():
    file = DATA / "predictions" / "imagenet-resnet101-top1.csv"
    table, result = (
        pl.read_csv(file),
        evaluate(file, column={"label": "true_label", "predicted": "pred_label"}),
    )
    assert result.metrics["macro_f1"].value == pytest.approx(
        metrics.f1_score(table["true_label"], table["pred_label"], average="macro"), abs=1e-9
    )
    assert result.classes[:3] == ["0", "1", "2"]


def test_the_temperature_is_the_minimum_of_log_loss():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 4, 800)
    logits = 5 * rng.normal(np.eye(4)[truth])
    best = optimize.minimize_scalar(
        lambda t: metrics.log_loss(truth[:400], special.softmax(logits[:400] / t, axis=1)),
        bounds=(1, 20),
        options={"xatol": 1e-9},
    )
    result = evaluate(
        class_table(truth[400:], logits[400:], "logit"),
        validation=class_table(truth[:400], logits[:400], "logit"),
    )
    assert result.temperature == pytest.approx(best.x, rel=1e-6)


def test_intervals_match_a_plain_bootstrap_over_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(600).repeat(3)
    truth = (rng.random(600) < 0.3)[groups]
    scores = truth + rng.normal(size=600)[groups] + 0.3 * rng.normal(size=1800)
    result = evaluate(
        {"label": truth.astype(int), "score": scores, "part": groups}, positive="1", group="part"
    )
    weights = rng.multinomial(600, np.ones(600) / 600, 600)[:, groups]
    for name, area in (
        ("auroc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ):
        plain = np.quantile([area(truth, scores, sample_weight=w) for w in weights], [0.025, 0.975])
        assert [result.metrics[name].low, result.metrics[name].high] == pytest.approx(plain, abs=0.012)
