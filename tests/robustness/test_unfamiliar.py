from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import DATA, make_folder, needs_data, photo, save

import fieldsight
from fieldsight.decision.novelty import novelty_limit
from fieldsight.methods.classifier import fit_plain
from fieldsight.methods.graph import BLANK
from fieldsight.nets.catalogue import Backbone, backbone_graph
from fieldsight.project.project import Project
from fieldsight.runtime.features import Extractor


def failed_frames():
    rng = np.random.default_rng(1)
    glow = cv2.GaussianBlur(photo(3, "spot"), (0, 0), 25)
    frames = [np.full((96, 96, 3), level) for level in (0, 135, 255)]
    frames += [
        cover + rng.normal(0, 2, (96, 96, 1))
        for cover in (np.full(3, 12), glow * 0.3, glow * (0.8, 0.2, 0.1))
    ]
    return [np.clip(frame, 0, 255).astype(np.uint8) for frame in frames]


def test_failed_frames_drawings_and_other_things_go_to_review_and_its_own_kind_does_not(model):
    drawings = [~cv2.Canny(photo(seed, label), 40, 90) for seed, label in enumerate(model.classes)]
    chequers = [(np.indices((96, 96)) // side).sum(axis=0).astype(np.uint8) % 2 * 200 for side in (4, 24)]
    rows = model.predict([*failed_frames(), *drawings, *chequers])
    assert set(zip(rows.action, rows.reason, strict=True)) == {("review", "unfamiliar")}
    own = model.predict([photo(2000 + seed, model.classes[seed % 3]) for seed in range(150)])
    assert own.reason.count("unfamiliar") <= 6


def test_the_graph_and_the_arrays_give_the_same_outputs(fitted, model):
    extractor = Extractor(
        backbone_graph(Backbone()), model.card.preprocess, Path("fieldsight-project/cache"), 100
    )
    head = fit_plain(Project("fieldsight-project").dataset().part("train"), extractor, "auto", 0)
    images = [photo(3000), photo(3001, "crack"), failed_frames()[4]]
    logits, novelty = head.outputs(extractor.of_pixels(map(model.card.preprocess, images)))
    outputs = next(model.run(images)).outputs
    assert outputs["logits"] == pytest.approx(logits, abs=0.05)
    assert outputs["novelty"] == pytest.approx(novelty, rel=0.01)
    assert (novelty > BLANK).tolist() == [False, False, True]


def dark(seed):
    return np.random.default_rng(seed).normal(8, 1, (96, 96)).astype(np.uint8)


def test_a_dark_frame_filed_as_good_does_not_make_the_next_one_good():
    make_folder(Path("photos", "train"), {"good": 25, "spot": 25})
    make_folder(Path("photos", "val"), {"good": 8, "spot": 8}, start=100)
    make_folder(Path("photos", "test"), {"good": 3, "spot": 3}, start=200)
    for seed, side in enumerate(("train", "val")):
        save(dark(seed), Path("photos", side, "good", "dark.png"))
    model = fieldsight.load(fieldsight.fit("photos").folder)
    assert model.predict([dark(9), photo(999)]).reason == ["unfamiliar", ""]


def test_a_class_of_dark_frames_is_learned_like_any_other():
    make_folder(Path("photos"), {"part": 30})
    for seed in range(30):
        save(dark(seed), Path("photos", "empty", f"{seed}.png"))
    rows = fieldsight.load(fieldsight.fit("photos", infer_groups=False).folder).predict(
        map(dark, range(90, 95))
    )
    assert set(zip(rows.predicted, rows.action, strict=True)) == {("empty", "auto")}


@pytest.mark.parametrize(("groups", "size"), [(2000, 1), (300, 1), (100, 6), (34, 60)])
def test_the_limit_flags_under_two_in_a_hundred_of_new_groups_whatever_strays_there_are(groups, size):
    rng, flagged = np.random.default_rng(0), []
    for _ in range(100):
        old, new = np.exp(0.3 * (rng.normal(size=(2, groups, 1)) + rng.normal(size=(2, groups, size))))
        old[:3] = BLANK
        flagged.append(np.mean(new > novelty_limit(old.ravel(), np.arange(groups).repeat(size))))
    assert 0.0005 < np.mean(flagged) < 0.02


@needs_data
def test_a_model_of_real_photos_passes_no_covered_lens_or_drawing():
    for label in ("cardboard", "glass", "metal"):
        Path("photos", label).mkdir(parents=True)
        for path in sorted((DATA / "trashnet" / label).iterdir())[:240:3]:
            Path("photos", label, path.name).write_bytes(path.read_bytes())
    model = fieldsight.load(fieldsight.fit("photos").folder)
    assert set(model.predict(failed_frames()).reason) == {"unfamiliar"}
    edges = [
        ~cv2.Canny(cv2.imread(str(path)), 30, 90) for path in sorted(Path("photos").rglob("*.jpg"))[::12]
    ]
    assert "auto" not in model.predict(edges).action
