import tracemalloc

import numpy as np
import onnx
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import beta
from sklearn.metrics import roc_auc_score

from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.goal import Goal
from fieldsight.decision.score_policy import choose_score_policy
from fieldsight.evaluation.judge import Judging, judge
from fieldsight.evaluation.pixels import count_pixels, no_pixels, pixel_metrics
from fieldsight.methods.bank import LENGTH_POWER, Bank
from fieldsight.methods.building import Builder
from fieldsight.methods.coreset import Coreset, Patches
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.runtime.session import Session


def scored(good, defects=()):
    scores = np.array([*good, *defects], float)
    truth = (np.arange(len(scores)) >= len(good)).astype(int)
    return LabelledPredictions(
        ("good", "anomalous"),
        truth,
        np.arange(len(truth)),
        normal=0,
        positive=1,
        score=scores,
        novelty=np.ones(len(truth)),
    )


def policy_for(rows, **goal):
    return choose_score_policy(rows, Goal(**goal), Calibrator(), held_out=len(rows), seed=0)[0]


def test_good_scores_alone_set_the_threshold_and_leave_recall_unknown():
    rows = scored(range(1, 21))
    policy = policy_for(rows, false_alarms=0.15)
    assert policy.choose(None, np.array([20, 20.001]), 1).tolist() == [0, 1]
    assert policy.near_threshold(np.array([10, 19.5, 20.5, 40])).tolist() == [False, True, True, False]
    evaluation = judge(rows, Judging(), Calibrator(), policy)
    assert evaluation.goal.certified and evaluation.per_class["anomalous"].recall.value is None


def test_scores_are_never_clipped():
    rows = scored(np.linspace(30, 35, 20), np.linspace(50, 90, 10))
    assert judge(rows, Judging(), Calibrator(), policy_for(rows)).metrics["auroc"].value == 1


@pytest.mark.parametrize(("images", "rate"), [(48, 0.05), (60, 0.05), (200, 0.05), (400, 0.01)])
def test_the_stated_false_alarm_rate_holds_in_simulation(images, rate):
    rng, broken = np.random.default_rng(images), []
    for _ in range(200):
        policy = policy_for(scored(rng.random(images)), false_alarms=rate)
        promise = policy.promises[0]
        broken.append(1 - policy.rules[0].threshold > (rate if promise.certified else promise.bound))
    assert np.mean(broken) <= 0.085  # 5%, and the noise of 200 runs


def test_a_review_budget_sets_the_band():
    rng = np.random.default_rng(0)
    policy = policy_for(scored(rng.random(1000)), review=0.1)
    assert 0.05 < policy.near_threshold(rng.random(100_000)).mean() < 0.1


def test_the_coreset_covers_like_greedy_k_centres_in_flat_memory():
    rng = np.random.default_rng(0)
    images = [rng.normal(size=(100, 8)).astype(np.float32) for _ in range(400)]
    images[7][3] = 30

    def cover(count):
        tracemalloc.start()
        coreset = Coreset(256, 0)
        for number in range(count):
            coreset.add(Patches.of(number, images[number]))
        kept, peak = coreset.result(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return kept, peak

    kept, peak = cover(40)[0], cover(400)[1]
    points = np.concatenate(images[:40])
    gaps = cdist(points, points[:1])[:, 0]
    for _ in range(255):
        gaps = np.minimum(gaps, cdist(points, points[[gaps.argmax()]])[:, 0])
    assert len(kept) == 256 and (7, 3) in zip(kept.image, kept.cell, strict=True)
    assert cdist(points, kept.points).min(axis=1).max() < 1.3 * gaps.max()
    assert peak < sum(image.nbytes for image in images)  # it never holds them all


def test_784_patches_against_10000_rows_take_tens_of_megabytes_and_match_scipy():
    rng = np.random.default_rng(0)
    rows, points = (
        rng.normal(size=(count, 384)).astype(np.float16).astype(np.float32) for count in (10_000, 784)
    )
    bank = Bank(Patches.of(0, rows), np.zeros(len(rows)))
    patches = onnx.helper.make_tensor_value_info("patches", onnx.TensorProto.FLOAT, points.shape)
    model = onnx.helper.make_model(
        onnx.helper.make_graph([], "search", [patches], []),
        opset_imports=[onnx.helper.make_opsetid("", 18)],
        ir_version=8,
    )
    name = bank.add_scores(Builder(model.graph), "patches")
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    found = Session(model.SerializeToString(), [name]).feed({"patches": points})[0][:, 0]
    expected = np.log(
        cdist(points[:20], rows).min(axis=1) / np.linalg.norm(points[:20], axis=1) ** LENGTH_POWER
    )
    np.testing.assert_allclose(found[:20], expected, atol=1e-4)
    np.testing.assert_allclose(found, bank.scores(points, np.array([1])), atol=1e-4)
    shapes = [
        [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in onnx.shape_inference.infer_shapes(model).graph.value_info
    ]
    assert 1e6 < 4 * sum(np.prod(shape) for shape in shapes) < 60e6


def test_pixel_figures_match_their_definitions():
    rng, counts = np.random.default_rng(0), no_pixels(6)
    masks = np.zeros((6, 40, 40), bool)
    masks[:4, 2:22, 2:22] = masks[:4, 30:33, 30:33] = True
    maps = np.exp(0.2 * rng.normal(size=masks.shape) + 0.4 * masks * (np.arange(40) < 25))
    for group, (heat, mask) in enumerate(zip(maps, masks, strict=True)):
        count_pixels(counts, group, heat, mask if mask.any() else None)
    found = pixel_metrics(counts, 200, 0)
    assert found["pixel_auroc"].value == pytest.approx(roc_auc_score(masks.ravel(), maps.ravel()), abs=1e-4)
    thresholds = np.quantile(maps[~masks], 1 - (np.arange(300) + 0.5) / 1000)
    regions = [heat[box, box] for heat in maps[:4] for box in (slice(2, 22), slice(30, 33))]
    assert found["aupro"].value == pytest.approx(
        np.mean([(region > t).mean() for region in regions for t in thresholds]), abs=2e-3
    )
    assert found["aupro"].low < found["aupro"].value < found["aupro"].high


def test_suspects_count_as_good_in_the_promise_and_nothing_like_them_passes_unseen():
    rows = scored([*np.linspace(1, 2, 76), 5, 6, 7, 8])
    default, stated = (
        choose_score_policy(rows, goal, Calibrator(), held_out=80, seed=0, suspect_above=3)[0]
        for goal in (Goal(), Goal(false_alarms=0.05))
    )
    assert default.rules[0].threshold == 3 and not default.promises[0].certified
    assert default.promises[0].bound == pytest.approx(beta.ppf(0.95, 5, 76))
    assert stated.rules[0].threshold > 8 and stated.promises[0].certified
    assert stated.near_threshold(np.array([2, 3.1, 7.9])).tolist() == [False, True, True]
