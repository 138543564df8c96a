import errno
import hashlib
import io
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import DATA, kinds, make_folder, message, needs_data, photo, save
from PIL import Image

import fieldsight
from fieldsight import FieldsightError
from fieldsight.project.project import Project
from fieldsight.runtime.session import Session

PROJECT = Path("fieldsight-project")


def paths_in(side):
    return [Path(row["path"]) for row in fieldsight.split() if row["split"] == side]


def snapshot():
    files = [file for file in PROJECT.rglob("*") if "cache" not in file.parts]
    return {file: file.is_file() and hashlib.sha256(file.read_bytes()).digest() for file in files}


def test_fit_test_predict(fitted):
    assert {side: size.images for side, size in fitted.splits.items()} == pytest.approx(
        {"train": 84, "validation": 20, "test": 26}, abs=2
    )
    result = fieldsight.test()
    assert (result.looks, result.untouched, result.model, result.classes) == (
        1,
        True,
        fitted.model,
        ["crack", "good", "spot"],
    )
    assert result.metrics["macro_recall"].value > 0.95
    decisions = fieldsight.predict(paths_in("test"))
    assert result.metrics["mean_confidence"].value == pytest.approx(decisions.confidence.mean(), abs=1e-6)
    assert result.metrics["review_rate"].value == decisions.action.count("review") / len(decisions)


def test_the_ledger_counts_looks_and_marks_later_models(fitted):
    fieldsight.test()
    assert (fieldsight.test().looks, fieldsight.status().looks) == (2, 2)
    assert "test_not_untouched" in kinds(fieldsight.fit())
    later = fieldsight.test()
    assert (later.looks, later.untouched) == (3, False)
    assert "no longer untouched" in Path(later.report).read_text()
    assert fieldsight.test(model="m1").untouched
    fieldsight.add(make_folder(Path("fresh"), {"good": 6, "spot": 6}, start=500), fresh_test=True)
    fresh = fieldsight.test()
    assert (fresh.images, fresh.looks, fresh.untouched) == (12, 1, True)


def test_held_out_labels_and_pixels_cannot_move_the_network(fitted, fitted_once, model):
    for path in paths_in("test") + paths_in("validation")[::2]:
        target = path.parents[1] / ("good" if path.parent.name != "good" else "spot") / path.name
        path.rename(target)
    shutil.rmtree(PROJECT / "cache")
    again = fieldsight.fit("photos")
    assert "relabelled" in message(again, "data_changed")
    graphs = [Path(folder, "model.onnx").read_bytes() for folder in (again.folder, fitted_once.folder)]
    images = np.stack([model.card.preprocess(photo(n, "crack")) for n in range(3)])
    assert np.allclose(*(Session(graph, ["logits"]).run(images)[0] for graph in graphs), atol=1e-4)
    assert again.validation.temperature > 2 * fitted.validation.temperature


def test_testing_on_the_training_folder_leaves_out_what_was_seen(fitted):
    seen = paths_in("train")[0]
    save(np.asarray(Image.open(seen))[:, ::-1], seen.with_name("mirrored.jpg"), quality=92)
    result = fieldsight.test("photos")
    assert result.images == fitted.splits["test"].images
    assert message(result, "already_seen").startswith(f"{131 - result.images} images")
    assert fieldsight.test().looks == 2
    Path("only", seen.parent.name).mkdir(parents=True)
    shutil.copy(seen, Path("only", seen.parent.name))
    with pytest.raises(FieldsightError, match="has seen"):
        fieldsight.test("only")


def test_a_class_that_the_model_never_learned_counts_as_errors(fitted):
    result = fieldsight.test(make_folder(Path("new"), {"GOOD": 5, "rust": 3}, start=500))
    assert (result.per_class["good"].support, result.per_class["rust"].recall.value) == (5, 0)
    assert "unknown_class" in kinds(result)


def test_a_test_file_swapped_for_a_training_one_is_not_tested(fitted):
    shutil.copy(paths_in("train")[0], paths_in("test")[0])
    result = fieldsight.test()
    assert (result.images, "changed_files" in kinds(result)) == (fitted.splits["test"].images - 1, True)


def test_an_earlier_model_keeps_its_split(fitted):
    before = fieldsight.test()
    later = fieldsight.fit("photos", group_pattern=r"(\d\d)\d\.png")
    assert "new_split" in kinds(later)
    again = fieldsight.test(model=fitted.model)
    assert (again.confusion, "earlier_split" in kinds(again)) == (before.confusion, True)


def test_a_rare_class_is_learned_and_the_baseline_shown():
    result = fieldsight.fit(make_folder(Path("d"), {"good": 190, "spot": 10}))
    tested = fieldsight.test()
    assert (tested.per_class["spot"].recall.value, tested.baseline_accuracy) == (1, 0.95)
    assert "95.0%" in Path(tested.report).read_text()
    assert result.validation.per_class["spot"].support == 1


def test_a_hot_temperature_does_not_hand_good_parts_to_a_rare_class():
    result = fieldsight.fit(make_folder(Path("d"), {"good": 8, "spot": 1}))
    assert result.validation.temperature > 1
    assert fieldsight.test().metrics["false_alarm_rate"].value == 0


def test_seventeen_images_train():
    assert (
        sum(
            size.images
            for size in fieldsight.fit(make_folder(Path("d"), {"good": 9, "spot": 8})).splits.values()
        )
        == 17
    )
    assert fieldsight.test().metrics["accuracy"].value == 1


def test_flips_are_dropped_where_direction_is_the_label():
    for n in range(60):
        pixels = photo(n) * np.linspace(0.2, 1, 96)[:, None, None]
        save(pixels.astype(np.uint8)[:: 1 if n % 2 else -1], Path(f"d/{'up' if n % 2 else 'down'}/{n}.png"))
    assert fieldsight.load(fieldsight.fit("d").folder).card.training.choices["views"] == 1


def test_twelve_bit_images_keep_their_scale_in_the_model():
    for n in range(30):
        label = ["good", "crack"][n % 2]
        save(photo(n, label)[:, :, 0].astype(np.uint16) * 16, Path(f"d/{label}/{n}.png"))
    assert fieldsight.load(fieldsight.fit("d").folder).card.preprocess.value_range == (0, 4095)
    assert fieldsight.test().metrics["accuracy"].value == 1


def test_one_class_is_refused_and_nothing_is_stored():
    with pytest.raises(FieldsightError, match="one class only"):
        fieldsight.fit(make_folder(Path("d"), {"good": 9}), method="classifier")
    assert snapshot() == {}


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (OSError(errno.ENOSPC, "No space left on device"), FieldsightError),
    ],
)
@pytest.mark.parametrize("where", ["pathlib.Path.write_text", "fieldsight.project.project.Project._record"])
def test_an_interrupted_fit_leaves_the_project_as_it_was(fitted, monkeypatch, failure, raised, where):
    before = snapshot()

    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(where, fail)
    with pytest.raises(raised):
        fieldsight.fit("photos", group_pattern=r"(\d\d)\d\.png")
    assert snapshot() == before


def test_a_damaged_cache_changes_no_result(fitted):
    for number, file in enumerate(sorted((PROJECT / "cache").glob("*.db"))):
        content = bytearray(file.read_bytes())
        content[5000 * (number % 2) :: 97] = bytes(len(content[5000 * (number % 2) :: 97]))
        file.write_bytes(content)
    assert fieldsight.fit().validation.temperature == pytest.approx(fitted.validation.temperature, rel=1e-3)


def test_two_commands_cannot_change_a_project_at_once(fitted):
    with Project(PROJECT).locked(), pytest.raises(FieldsightError, match="Another command"):
        fieldsight.fit()


def test_every_kind_of_input_gives_the_same_row(model, tmp_path):
    pixels = photo(900, "spot")
    file = save(pixels, tmp_path / "a.png")
    found = model.predict(
        [file, str(file), file.read_bytes(), Image.open(file), pixels, b"broken", tmp_path / "gone.png"]
    )
    assert found.predicted == ["spot"] * 5 + [None] * 2
    assert np.ptp(found.prob["spot"][:5]) < 1e-6
    assert (found.action[5:], found.reason[5:]) == (["review"] * 2, ["unreadable"] * 2)
    assert len(model.predict([])) == 0


def test_a_large_jpeg_decides_as_its_pixels_do(model, tmp_path):
    for label in ("good", "spot", "crack"):
        file = save(cv2.resize(photo(901, label), (4000, 3000)), tmp_path / "big.jpg", quality=90)
        pixels, png = np.asarray(Image.open(file)), io.BytesIO()
        Image.fromarray(pixels).save(png, "PNG", compress_level=0)
        found = model.predict([file, pixels, png.getvalue()])
        assert found.predicted == [label] * 3
        assert np.ptp(found.probabilities, axis=0).max() < 0.02


def test_blank_frames_and_noise_are_never_passed(model):
    noise = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    assert model.predict([np.zeros_like(noise), np.full_like(noise, 255), noise]).reason == ["unfamiliar"] * 3


def test_one_model_serves_many_threads(model):
    images = [photo(n, "crack") for n in range(1000, 1012)]
    with ThreadPoolExecutor(6) as pool:
        apart = [found.probabilities[0] for found in pool.map(model.predict, images)]
    assert np.allclose(apart, model.predict(images).probabilities, atol=1e-5)


@pytest.mark.parametrize("batch", [1, 3, 8])
def test_the_graph_alone_gives_the_calibrated_probabilities(model, batch):
    import onnxruntime

    session = onnxruntime.InferenceSession(model.folder / "model.onnx")
    images = [photo(n, "spot", (400, 300)) for n in range(batch)]
    found = session.run(
        ["probabilities"], {"image": np.stack([model.card.preprocess(image) for image in images])}
    )[0]
    assert np.allclose(found, model.predict(images).probabilities, atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes


def test_a_model_works_far_from_its_project_and_damage_is_an_error(fitted_once):
    far = Path(shutil.copytree(fitted_once.folder, "far"))
    assert fieldsight.load(far).classes == ["crack", "good", "spot"]
    assert (
        fieldsight.test(fitted_once.home / "photos", model=far).images
        == fitted_once.result.splits["test"].images
    )
    card = json.loads((far / "model.json").read_text())
    for changed, cause in (
        ({**card, "format": 99}, "format 99"),
        ({**card, "graph_sha256": ""}, "not the file"),
        ({"format": 1}, "damaged"),
        ({**card, "classes": ["a"]}, "damaged"),
    ):
        (far / "model.json").write_text(json.dumps(changed))
        with pytest.raises(FieldsightError, match=cause):
            fieldsight.load(far)
    (far / "model.json").unlink()
    with pytest.raises(FieldsightError, match="not a model"):
        fieldsight.load(far)


def test_a_project_from_a_newer_release_is_refused(fitted):
    sqlite3.connect(PROJECT / "project.db").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(FieldsightError, match="project format 99"):
        fieldsight.status()


def test_recalibrating_adds_a_promise_with_cross_fitted_evidence(fitted):
    result = fieldsight.recalibrate(catch=0.9)
    assert (result.validation.goal.certified, "cross_fitted" in kinds(result)) == (True, True)
    assert fieldsight.test().goal.catch == 0.9
    missed = fieldsight.recalibrate(catch=0.99)
    assert missed.validation.goal.more_needed == 299 - missed.validation.goal.promises[0].promise.groups
    assert fieldsight.predict("photos/spot").model[0] == result.model
    fieldsight.promote("m1")
    assert fieldsight.predict("photos/spot").model[0] == fitted.model


def test_recalibrating_on_new_data_uses_no_trained_or_sealed_image(fitted):
    make_folder(Path("photos"), {"good": 10, "spot": 10}, start=500)
    result = fieldsight.recalibrate("photos")
    assert result.validation.images == 20 + fitted.splits["validation"].images
    assert fieldsight.test("photos").images == fitted.splits["test"].images


def test_models_compare_on_validation_unless_a_look_is_asked_for(fitted):
    fieldsight.recalibrate(review=0)
    result = fieldsight.compare("m1", "m2")
    assert (result.images, result.differences["accuracy"].value, fieldsight.status().looks) == (
        fitted.splits["validation"].images,
        0,
        0,
    )
    assert fieldsight.compare("m1", "m2", split="test").looks == fieldsight.status().looks == 1


@needs_data
def test_real_photos_from_three_cameras():
    fieldsight.fit(DATA / "office.csv", slice="camera")
    result = fieldsight.test()
    assert result.metrics["macro_recall"].value > 0.9
    assert result.metrics["ece"].value < 0.06
    assert result.uncalibrated["accuracy"] == result.metrics["accuracy"]
    assert {part.column for part in result.slices} == {"camera", "brightness", "sharpness", "megapixels"}


def test_a_refit_names_the_promise_that_it_drops(fitted):
    fieldsight.recalibrate(recall={"spot": 0.6}, review=0.5)
    assert "without --recall spot=0.6 --review 0.5." in message(fieldsight.fit(), "options_not_kept")
    assert "options_not_kept" not in kinds(fieldsight.fit())
