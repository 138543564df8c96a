import csv
import io
import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import polars as pl
import pytest
from helpers import DATA, command, kinds, message, needs_data, photo, save
from PIL import Image
from sklearn.metrics import roc_auc_score

import fieldsight
from fieldsight import FieldsightError
from fieldsight.methods.canvas import choose_canvas
from fieldsight.runtime.maps import over_frame

SIZE = (320, 240)


def part(seed, spot=None, size=SIZE):
    pixels = photo(seed, size=size)
    if spot:
        x, y = spot
        pixels[y : y + 16, x : x + 16] = (230, 20, 20)
    return pixels


def spot_mask(spot):
    return 255 * (part(0, spot) != part(0)).any(axis=2).astype(np.uint8)


def folder_of(folder, seeds, spots=None, size=SIZE):
    for seed in seeds:
        save(
            part(seed, spots and (20 + seed * 37 % (size[0] - 40), 20 + seed * 23 % (size[1] - 40)), size),
            folder / f"{seed}.png",
        )
    return folder


def small(folder, seeds, spots=None):
    return folder_of(folder, seeds, spots, (96, 96))


@pytest.fixture(scope="module")
def once(tmp_path_factory):
    home = tmp_path_factory.mktemp("detector")
    result = fieldsight.fit(folder_of(home / "good", range(40)), project=home / "fieldsight-project")
    return SimpleNamespace(home=home, result=result, model=fieldsight.load(result.folder))


@pytest.fixture
def project(once, tmp_path):
    shutil.copytree(once.home, tmp_path, dirs_exist_ok=True)


def test_good_images_alone_give_a_detector_that_says_what_it_certifies(once):
    result, promise = once.result, once.result.validation.goal.promises[0].promise
    assert (result.method, result.method_reason) == ("patchcore", "training has only good images")
    assert (promise.groups, promise.certified, promise.more_needed) == (32, False, 27)
    assert promise.bound == pytest.approx(1 - 0.05 ** (1 / 32))
    assert result.validation.goal.achieved  # nobody asked for 5%
    assert result.validation.per_class["anomalous"].recall.value is None
    assert sum(file.stat().st_size for file in Path(result.folder).iterdir()) < 30e6
    assert once.model.card.preprocess.width / once.model.card.preprocess.height == pytest.approx(
        4 / 3, rel=0.1
    )


@pytest.mark.parametrize("spot", [(150, 110), (0, 0), (304, 224), (304, 100), (100, 0)])
def test_a_small_spot_is_found_where_it_is(once, spot):
    found = once.model.predict([part(100, spot)])
    assert found.predicted == ["anomalous"] and np.isnan(found.confidence[0]) and not found.prob
    assert abs(found.peak_x[0] - spot[0] - 8) <= 14 and abs(found.peak_y[0] - spot[1] - 8) <= 14
    assert found.box_x[0] <= spot[0] + 8 <= found.box_x[0] + found.box_width[0] <= SIZE[0]
    assert found.box_y[0] <= spot[1] + 8 <= found.box_y[0] + found.box_height[0] <= SIZE[1]
    assert found.box_width[0] * found.box_height[0] < 100 * 100


def test_another_shape_or_an_exif_turn_keeps_the_peak_on_the_spot(once):
    exif, turned = Image.Exif(), io.BytesIO()
    exif[274] = 6
    Image.fromarray(np.rot90(part(100, (250, 40)))).save(turned, "JPEG", quality=97, exif=exif)
    found = once.model.predict([turned.getvalue(), part(100, (100, 200))[:, :150]])
    np.testing.assert_allclose(
        np.column_stack([found.peak_x, found.peak_y]), [(258, 48), (108, 208)], atol=14
    )


def test_a_large_jpeg_scores_alike_as_a_path_and_as_pixels(once):
    path = save(
        cv2.resize(part(101), (4000, 3000), interpolation=cv2.INTER_CUBIC), Path("large.jpg"), quality=92
    )
    found = once.model.predict([path, np.asarray(Image.open(path))])
    assert found.predicted[0] == found.predicted[1]
    assert found.score[0] == pytest.approx(found.score[1], rel=0.03)


def test_a_blank_frame_never_passes_and_an_unreadable_file_gets_a_row(once):
    found = once.model.predict(
        [np.zeros((240, 320, 3), np.uint8), np.full((240, 320, 3), 135, np.uint8), b"junk"]
    )
    assert all(row["action"] == "review" or row["predicted"] == "anomalous" for row in found)
    assert list(found)[2] | {"model": ""} == dict.fromkeys(found.columns) | {
        "action": "review",
        "reason": "unreadable",
        "model": "",
    }


def test_the_command_writes_rows_and_heat_maps_on_one_scale(project):
    save(part(100), Path("new/a/x.png")), save(part(100, (150, 110)), Path("new/b/x.png"))
    rows = list(csv.DictReader(io.StringIO(command("predict", "new", "--heatmaps", "maps").stdout)))
    assert list(rows[0])[6:9] == ["score", "peak_x", "peak_y"] and rows[1]["peak_x"].isdigit()
    maps = sorted(
        (np.asarray(Image.open(file)).astype(int) for file in Path("maps").iterdir()),
        key=lambda drawn: drawn[100, 158, 2],
    )
    assert [drawn.shape for drawn in maps] == [(240, 320, 3)] * 2
    redness = [drawn[102:108, 150:166, 0].mean() - drawn[102:108, 150:166, 2].mean() for drawn in maps]
    assert redness[0] > 100 and redness[1] < redness[0] - 50


def test_masks_pair_by_name_and_the_pixel_figure_is_scikit_learns(once, project):
    spots = {"a": (30, 40), "b": (200, 100), "c": (120, 200)}
    for seed, (name, spot) in enumerate(spots.items(), 100):
        save(part(seed, spot), Path(f"fresh/test/spot/{name}.png"))
        if name != "b":
            save(spot_mask(spot), Path(f"fresh/ground_truth/spot/{name}_mask.png"))
    result = fieldsight.test("fresh")
    assert [f.images for f in result.findings if f.kind == "missing_mask"] == [("test/spot/b.png",)]
    assert (result.by_kind["spot"].support, result.by_kind["spot"].recall.value) == (3, 1)
    assert result.metrics["auroc"].value is None and result.metrics["false_alarm_rate"].value is None
    maps = [next(once.model.run([f"fresh/test/spot/{name}.png"])).outputs["map"][0] for name in "ac"]
    values = [over_frame(heat, once.model.card.preprocess, SIZE, *SIZE) for heat in maps]
    expected = roc_auc_score(np.ravel([spot_mask(spots[name]) > 0 for name in "ac"]), np.ravel(values))
    assert result.metrics["pixel_auroc"].value == pytest.approx(expected, abs=1e-4) and expected > 0.99
    assert Path(result.report).read_text().count('alt="the nearest good patch"') == 3


def test_a_few_defects_add_a_recall_promise_and_a_probability(once, project):
    with pytest.raises(FieldsightError, match="--catch needs labelled defects"):
        fieldsight.recalibrate(catch=0.9)
    with pytest.raises(FieldsightError, match="good parts or defects"):
        fieldsight.recalibrate(folder_of(Path("tuesday"), range(200, 210), spots=True))
    result = fieldsight.recalibrate(Path("tuesday").rename("defects"), catch=0.7)
    goal = result.validation.goal
    assert goal.achieved and [entry.promise.kind for entry in goal.promises] == ["catch", "false_alarms"]
    assert goal.promises[0].promise.bound == pytest.approx(0.05 ** (1 / 10))
    found = fieldsight.load(result.folder).predict([part(300), part(300, (90, 90))])
    assert found.prob["anomalous"][0] < 0.2 and 0.7 < found.prob["anomalous"][1] == found.confidence[1] < 1


def test_added_good_images_extend_the_bank(once, project):
    def marked(seed):
        return cv2.circle(part(seed), (160, 120), 20, (20, 20, 230), -1)

    for seed in range(400, 416):
        save(marked(seed), Path(f"more/{seed}.png"))
    fieldsight.add("more")
    result = fieldsight.fit()
    assert once.result.model in message(result, "extended")
    assert (
        once.model.predict([marked(500)]).score[0]
        > 1.5 * fieldsight.load(result.folder).predict([marked(500)]).score[0]
    )


def test_defects_in_the_good_folder_are_named_and_not_learned():
    small(Path("good"), range(60)), small(Path("good"), range(60, 65), spots=True)
    result = fieldsight.fit("good")
    hidden = {
        Path(row["path"]).name
        for row in fieldsight.split(project="fieldsight-project")
        if row["split"] != "test"
    } & {f"{seed}.png" for seed in range(60, 65)}
    assert {name for f in result.findings if f.kind == "suspect_good" for name in f.images} == hidden != set()
    fresh = [part(seed, (40, 40), (96, 96)) for seed in range(100, 105)]
    assert fieldsight.load(result.folder).predict(fresh).predicted == ["anomalous"] * 5
    assert "suspect_good" not in kinds(fieldsight.fit(trust_good=True))


@pytest.mark.parametrize("method", [None, "autoencoder"])
def test_too_few_defects_give_a_detector_whose_graph_agrees_with_its_fitting(method, monkeypatch):
    monkeypatch.setattr("fieldsight.training.reconstruction.STEPS", 80)
    small(Path("parts/good"), range(40)), small(Path("parts/spot"), range(40, 45), spots=True)
    result = fieldsight.fit("parts", method=method)
    assert result.method == (method or "patchcore") and (
        method or "defects in only 3 groups" in result.method_reason
    )
    model = fieldsight.load(result.folder)
    assert model.predict([part(100, (40, 40), (96, 96))]).predicted == ["anomalous"]
    # A defect is in no memory, so the graph must give it the score that it had in fitting.
    paths = [
        row["path"]
        for row in fieldsight.split(project="fieldsight-project")
        if (row["split"], row["label"]) == ("train", "spot")
    ]
    stored = pl.read_parquet(Path(result.folder, "seen.parquet")).filter(role="train", label="spot")["score"]
    np.testing.assert_allclose(model.predict(paths).score, stored, rtol=0.3 if method else 0.01)


def test_a_fine_crack_survives_in_a_tall_image():
    size = (200, 1400)
    model = fieldsight.load(fieldsight.fit(folder_of(Path("good"), range(14), size=size)).folder)
    cracked = cv2.line(part(100, size=size), (60, 1300), (130, 1320), (30, 30, 30), 1)
    found = model.predict([cracked])
    assert model.card.preprocess.height > 5 * model.card.preprocess.width
    assert found.predicted == ["anomalous"] and abs(found.peak_y[0] - 1310) < 30


def test_what_a_detector_cannot_do_is_refused_by_name():
    with pytest.raises(FieldsightError, match="at least 10 different good parts"):
        fieldsight.fit(small(Path("good"), range(6)))
    small(Path("good"), range(6, 20))
    for option, said in (
        ({"catch": 0.9}, "needs labelled defects"),
        ({"robust": True}, "--robust is for classifiers"),
    ):
        with pytest.raises(FieldsightError, match=said):
            fieldsight.fit("good", **option)


@needs_data
def test_a_test_folder_with_no_good_images_gives_recall_alone():
    model = fieldsight.load(fieldsight.fit(DATA / "toothbrush").folder)
    result = fieldsight.test()
    assert result.by_kind["defective"].recall.value > 0.8 and result.metrics["pixel_auroc"].value > 0.95
    assert result.metrics["auroc"].value is None and result.metrics["false_alarm_rate"].value is None
    # The background is black, so each patch of a black frame has a match.
    assert model.predict([np.zeros((512, 512, 3), np.uint8)]).reason == ["unfamiliar"]


def test_a_latency_budget_sets_the_resolution(monkeypatch):
    monkeypatch.setattr(
        "fieldsight.methods.canvas._latency", lambda canvas: canvas.width * canvas.height / 5000
    )
    for latency, light, least in ((200, False, 0.6), (20, False, 0.6), (5, True, 0.5)):
        canvas = choose_canvas(
            SimpleNamespace(region=None, backbone=None, latency=latency), np.array([[3000, 2000]])
        )
        assert least * latency < canvas.width * canvas.height / 5000 < latency
        assert ("mobilenetv4" in canvas.backbone) == light and canvas.width >= canvas.height


def test_a_region_and_a_measured_budget_keep_the_original_coordinates(project):
    result = fieldsight.fit(roi=(160, 60, 128, 128), latency=500)
    found = fieldsight.load(result.folder).predict([part(100, (200, 100)), part(100, (20, 20))])
    assert found.predicted[0] == "anomalous" and found.score[0] > 1.5 * found.score[1]
    assert abs(found.peak_x[0] - 208) <= 10 and abs(found.peak_y[0] - 108) <= 10


def test_images_that_shaped_the_features_are_no_evidence_by_their_own_scores(monkeypatch):
    monkeypatch.setattr("fieldsight.methods.detector.ENOUGH_GROUPS", 5)
    result = fieldsight.fit(small(Path("good"), range(40)))
    assert result.validation.goal.promises[0].promise.groups == 32 - result.splits["train"].images // 2


def test_a_detector_and_a_classifier_are_compared_on_good_against_any_defect(fitted):
    detector = fieldsight.fit(method="patchcore", latency=3)
    assert detector.backbone == fitted.backbone  # the light one, for so small a budget
    result = fieldsight.compare("m1", "m2")
    for ours, alone in ((result.metrics_a, fitted), (result.metrics_b, detector)):
        for figure in ("false_alarm_rate", "escape_rate", "review_rate"):
            assert ours[figure] == alone.validation.metrics[figure]
    assert result.metrics_b["auroc"] == detector.validation.metrics["auroc"]
    assert result.metrics_a["auroc"].value == 1 and "good_or_not" in kinds(result)
