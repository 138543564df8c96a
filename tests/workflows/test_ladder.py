import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from helpers import kinds, make_folder, message, photo, save
from PIL import Image

import fieldsight
from fieldsight import FieldsightError
from fieldsight.methods import blend, tuning
from fieldsight.methods.advice import learning_curves
from fieldsight.methods.kernel_head import Problem
from fieldsight.nets.catalogue import DEFAULT_BACKBONE
from fieldsight.runtime.embedding import Embedded
from fieldsight.runtime.maps import located
from fieldsight.training import loop

QUICK = {"time": 3000, "backbone": DEFAULT_BACKBONE}  # so much time that the steps alone end each stage


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(loop, "STAGES", (replace(loop.STAGES[1], epochs=1, looks=2),))
    monkeypatch.setattr(loop, "TRIAL_FROM_SECONDS", np.inf)
    monkeypatch.setattr(loop, "best_device", lambda: torch.device("cpu"))


@pytest.fixture
def the_network_wins(monkeypatch):
    """On made-up images the frozen classifier leaves nothing to gain, so its loss is overstated."""
    monkeypatch.setattr(blend, "NETWORK_SHARES", (0.3,))
    loss = blend.Yardstick.loss
    monkeypatch.setattr(blend.Yardstick, "loss", lambda self, logits: 1 / (1 + loss(self, logits)))


def weights(result):
    graph = onnx.load(Path(result.folder, "model.onnx")).graph
    return {tensor.name: tensor.raw_data for tensor in graph.initializer if tensor.name != "temperature"}


def test_held_out_labels_cannot_reach_the_weights_of_a_blend(the_network_wins):
    make_folder(Path("photos"), {"good": 45, "spot": 27})
    rows = [
        (path, path.parent.name, ("train", "train", "train", "train", "validation", "test")[number % 6])
        for number, path in enumerate(sorted(Path("photos").glob("*/*")))
    ]
    results = []
    for name, swapped in (("right", {}), ("wrong", {"good": "spot", "spot": "good"})):
        lines = [
            f"{path},{label if side == 'train' else swapped.get(label, label)},{side}"
            for path, label, side in rows
        ]
        Path(f"{name}.csv").write_text("\n".join(["path,label,split", *lines]))
        results.append(fieldsight.fit(f"{name}.csv", project=name, **QUICK))
    assert weights(results[0]) == weights(results[1])
    assert any(name.startswith("tuned/") for name in weights(results[0]))
    assert {f"imbalance: {remedy}" for remedy in ("weights", "oversample", "focal")} < {
        rung.step for rung in results[0].ladder
    }
    page = Path(results[0].report).read_text()
    assert (
        "fine-tuning the last stages" in page
        and "Copies that it trained on" in page
        and "collect_next" in kinds(results[0])
    )
    model = fieldsight.load(results[0].folder)
    assert model.predict([photo(900, "spot"), photo(901)]).predicted == ["spot", "good"]
    assert np.isfinite(next(model.run([photo(900, "spot")], maps=True)).outputs["map"]).all()


def test_more_time_never_ships_a_worse_model_and_too_little_is_said(fitted, monkeypatch):
    hurried = fieldsight.fit(time=0.5, backbone=DEFAULT_BACKBONE)
    assert {"not_fine_tuned", "over_time"} <= set(kinds(hurried))
    loss = blend.Yardstick.loss
    monkeypatch.setattr(blend.Yardstick, "loss", lambda self, logits: loss(self, logits) + 1)
    assert hurried.model in message(fieldsight.fit(time=1, backbone=DEFAULT_BACKBONE), "earlier_kept")


def test_nothing_like_a_held_out_image_is_trained_on(fitted, monkeypatch):
    sides = {
        row["split"]: Path(row["path"])
        for row in fieldsight.split(project="fieldsight-project")
        if row["label"] == "spot"
    }
    for folder, start in (("rendered/spot", 700), ("unlabelled", 800)):
        for seed in range(start, start + 4):
            save(photo(seed, "spot"), Path(folder, f"{seed}.png"))
        for side in ("validation", "test"):
            save(np.asarray(Image.open(sides[side])), Path(folder, f"{side}.jpg"), quality=92)
    taught = []
    monkeypatch.setattr(
        "fieldsight.methods.ladder.tune", lambda *given: taught.append(given[2]) or tuning.tune(*given)
    )
    result = fieldsight.fit(synthetic="rendered", distil="m1", unlabelled="unlabelled", **QUICK)
    assert [len(f.images) for f in result.findings if f.kind == "derived_from_held_out"] == [2, 2]
    assert (result.splits["train"].images, result.splits["test"]) == (
        fitted.splits["train"].images + 4,
        fitted.splits["test"],
    )
    shutil.copytree("unlabelled", "labelled/spot"), make_folder(Path("labelled"), {"good": 3}, 950)
    assert fieldsight.test("labelled").images == 4  # the good ones, and the copy of a sealed image
    examples = taught[0]
    assert [Path(path).stem for path in examples.paths[-8:]] == [
        str(seed) for seed in (*range(700, 704), *range(800, 804))
    ]
    assert (
        examples.labels[-4:].tolist() == [-1] * 4 and examples.teacher[-4:].argmax(axis=1).tolist() == [2] * 4
    )
    assert not set(examples.fitted) & set(examples.held_out)


def test_options_that_cannot_work_are_refused(fitted):
    shutil.copytree("photos/spot", "rendered/dent")
    for options, said in (
        ({"time": 0}, "--time takes"),
        ({"paste": True}, "masks for some defects"),
        ({"unlabelled": "photos"}, "--distil"),
        ({"synthetic": "rendered"}, '"dent" is not a class'),
        ({"project": "other", "data": "photos", "seed": 5, "distil": fitted.folder}, "now held out"),
    ):
        with pytest.raises(FieldsightError, match=said):
            fieldsight.fit(**options)


@pytest.mark.parametrize("centre", [(24, 24), (72, 30), (40, 72)])
def test_a_classifiers_map_points_at_the_defect(model, centre):
    pixels = cv2.circle(photo(900), centre, 19, (230, 20, 20), -1)
    batch = next(model.run([pixels], maps=True))
    assert model.decide(batch).predicted == ["spot"]
    assert (
        np.hypot(*np.subtract(located(batch.outputs["map"][0], model.card.preprocess, (96, 96))[:2], centre))
        < 19
    )


def test_a_network_that_favours_rare_classes_is_set_back_to_their_prevalence():
    rng, shares = np.random.default_rng(0), np.array([0.85, 0.1, 0.05])
    labels = rng.choice(3, 8000, p=shares)
    balanced = 1.5 * (
        rng.normal(size=(8000, 3)) + 1.5 * (labels[:, None] == np.arange(3))
    )  # true log-likelihoods
    link = blend.Yardstick(labels[:4000], shares).alone(3 * balanced[:4000])
    probabilities = torch.tensor(link(0, 3 * balanced[4000:])).softmax(1).numpy()
    assert (
        np.abs(probabilities - torch.tensor(balanced[4000:] + np.log(shares)).softmax(1).numpy()).mean()
        < 0.01
    )


def test_no_label_of_the_hold_out_shapes_its_own_evidence():
    rng, folds = np.random.default_rng(0), np.arange(90) % 3
    labels, (frozen, network) = rng.integers(2, size=90), rng.normal(size=(2, 90, 2))
    first, second = (
        blend.Yardstick(given, np.array([0.5, 0.5])).cross_fitted(frozen, network, folds)
        for given in (labels, np.where(folds == 0, 0, labels))
    )
    assert (first == second).all(axis=1).tolist() == (folds == 0).tolist()


def test_advice_names_the_class_whose_variety_is_not_yet_covered():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [150, 150, 60])
    kinds_of = np.concatenate([np.zeros(150, int), np.ones(150, int), 2 + np.arange(60) % 25])
    points = (rng.normal(size=(27, 12))[kinds_of] + 0.2 * rng.normal(size=(360, 12))).astype(np.float32)
    points[300:] = points[0] + 1.5 * (points[300:] - points[0])
    rows = np.arange(360)
    problem = Problem(
        Embedded(points[:, None], (points**2).sum(axis=1)[:, None]),
        labels,
        rows,
        rng.permutation(360) % 5,
        rows,
    )
    curve, advice = learning_curves(problem, ["a", "b", "varied"], 0)
    assert advice[0].label == "varied" and advice[0].gain > 0.02 > advice[1].gain
    assert curve[0.25] < curve[0.5] < curve[1]
