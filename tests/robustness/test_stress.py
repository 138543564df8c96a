import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import command, command_json, kinds, make_folder, message, photo, save
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from sklearn.metrics import balanced_accuracy_score
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import fieldsight
from fieldsight import FieldsightError
from fieldsight.decision.goal import Goal, Promise
from fieldsight.decision.policy import Policy
from fieldsight.images.corruptions import CORRUPTIONS, Condition
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.project.project import Project
from fieldsight.robustness.figures import measured, unpaired_drop
from fieldsight.robustness.limits import in_words, limits
from fieldsight.robustness.sample import stratified
from fieldsight.robustness.trials import Trials
from fieldsight.stats.estimates import Estimate
from fieldsight.stats.resampling import Resampler


def part(side):
    return Project("fieldsight-project").dataset().part(side)


def test_the_figures_are_those_of_predict_on_the_corrupted_images(fitted, model):
    result = fieldsight.stress(corruption=["gaussian_noise", "fog"], severity=[5, 1], all=True)
    assert [(found.name, found.severity) for found in result.corruptions] == [
        (name, severity) for name in ("gaussian_noise", "fog") for severity in (1, 5)
    ]
    assert result.clean["accuracy"] == fitted.validation.metrics["accuracy"]
    images, worst = part("validation"), result.corruptions[1]
    trials = Trials(model.card.preprocess, [Condition("gaussian_noise", 5)], 0, 100)
    rows = model.predict([list(trials.pictures(path))[1] for path in images["path"]])
    wrong, review = np.array(rows.predicted) != images["label"], np.array(rows.action) == "review"
    assert wrong.any()
    assert {
        name: worst.metrics[name].value for name in ("macro_recall", "review_rate", "wrong_auto_rate")
    } == pytest.approx(
        {
            "macro_recall": balanced_accuracy_score(images["label"], rows.predicted),
            "review_rate": review.mean(),
            "wrong_auto_rate": np.mean(wrong & ~review),
        }
    )
    drop = worst.drop["accuracy"]
    assert drop.low < drop.value == pytest.approx(result.clean["accuracy"].value - 1 + wrong.mean())
    assert result.families[0].metrics["accuracy"].value == pytest.approx(
        np.mean([found.metrics["accuracy"].value for found in result.corruptions])
    )
    alone = fieldsight.stress(corruption="fog", severity=5, all=True, report="fog.html")
    assert alone.corruptions == result.corruptions[3:]


def test_the_command_runs_every_corruption_without_the_sealed_images_and_counts_no_look(fitted):
    for path in part("test")["path"]:
        Path(path).unlink()
    result = command_json("stress", "--images", 3, "--size", 64)
    assert len(result["corruptions"]) == 5 * len(CORRUPTIONS)
    assert (result["sample"], result["size"]) == ({"crack": 1, "good": 1, "spot": 1}, [64, 64])
    assert {"accuracy", "macro_recall", "ece", "review_rate", "false_alarm_rate"} <= set(result["clean"])
    assert not [event for event in Project("fieldsight-project").ledger() if event.event == "look"]
    assert Path(result["report"]).read_text().count("data:image/jpeg") == 5 * len(CORRUPTIONS) + 1
    assert "gaussian_noise, shot_noise" in command("stress", "--corruption", "blur", status=2).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"severity": 6}, "1, 2, 3, 4 or 5"),
        ({"images": 0}, "--images"),
        ({"images": 5, "all": True}, "--images"),
        ({"size": 10**6}, "--size"),
        ({"hold_out": "camera"}, 'no column "camera"'),
        ({"report": "photos/good/0000.png"}, "--report"),
    ],
)
def test_bad_options_are_refused(fitted, options, words):
    with pytest.raises(FieldsightError, match=words):
        fieldsight.stress(**options)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_the_heat_table_switches_figure_in_a_browser_and_fits_a_phone(fitted):
    result = fieldsight.stress(corruption="impulse_noise", severity=5, images=6)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.goto(Path(result.report).absolute().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [208, 208]
        for name in ("review_rate", "macro_recall"):
            page.click(f"[data-show={name}]")
            shown = page.locator("#heat td").last.inner_text()
            assert shown.strip().startswith(f"{result.corruptions[0].metrics[name].value:.1%}")


@given(st.lists(st.integers(1, 300), min_size=1, max_size=8), st.integers(1, 150), st.integers(0, 9))
def test_a_sample_has_its_size_every_class_and_no_group_twice_before_it_must(counts, size, seed):
    labels = np.arange(len(counts)).repeat(counts)
    groups = labels * 1000 + np.arange(len(labels)) // 3
    rows = stratified(labels, groups, size, seed)
    assert len(set(rows)) == min(max(size, len(counts)), len(labels))
    for label in range(len(counts)):
        taken = groups[rows][labels[rows] == label]
        assert len(set(taken)) == min(len(taken), len(set(groups[labels == label]))) > 0


def test_a_sample_keeps_proportions_and_lifts_only_a_rare_class():
    for counts, expected in (([500, 300, 200], [50, 30, 20]), ([980, 20], [90, 10])):
        labels = np.arange(len(counts)).repeat(counts)
        assert np.bincount(labels[stratified(labels, np.arange(1000), 100, 0)]).tolist() == expected


def test_a_promise_holds_up_to_the_severity_before_its_first_failure():
    truth = np.arange(200) % 2
    rows = LabelledPredictions(("good", "crack"), truth, np.arange(200), normal=0, review=np.zeros(200, bool))

    def missing(cracks):
        choice = np.where(np.arange(200) < 2 * cracks, 0, truth)
        return measured(replace(rows, choice=choice), Resampler(rows.groups, 50, 0))

    misses = {"motion_blur": (4, 10, 11, 2, 50), "fog": (30,) * 5, "snow": (3,) * 5}
    found = {Condition(name, at): missing(n) for name, some in misses.items() for at, n in enumerate(some, 1)}
    promise = Promise("recall", "crack", 0.9, 0.5, True, 0.9, 100, 0)
    policy = Policy(goal=Goal(recall={"crack": 0.9}), promises=(promise,))
    limit = limits(policy, rows, missing(2), found)[0]
    assert limit.holds_up_to == {"motion_blur": 2, "fog": 0, "snow": 5}
    assert in_words(limit, [1, 5]) == (
        'The claim that at least 90% of "crack" images are recognised holds up to motion blur 2. '
        "It breaks at severity 1 of fog. It holds through severity 5 of snow."
    )
    assert limits(policy, rows, missing(11), found)[0].holds_up_to["motion_blur"] == 4


def test_the_drop_between_two_sets_has_newcombes_interval():
    first, second = (
        {"accuracy": Estimate(hits / of, *proportion_confint(hits, of, method="wilson"))}
        for hits, of in ((56, 70), (48, 80))
    )
    drop = unpaired_drop(first, second)["accuracy"]
    assert (drop.low, drop.high) == pytest.approx(
        confint_proportions_2indep(56, 70, 48, 80, method="newcomb")
    )


def test_fresh_data_with_some_classes_shows_its_drop_over_those_alone(fitted):
    for seed in range(12):  # a site where spots look good
        save(photo(900 + seed), Path("site", "spot", f"{seed}.png"))
    make_folder(Path("site"), {"good": 12}, start=950)
    result = fieldsight.test("site")
    before = np.mean([fitted.validation.per_class[name].recall.value for name in ("good", "spot")])
    drop = result.drop["macro_recall"]
    assert 0 < drop.low < drop.value == pytest.approx(before - result.metrics["macro_recall"].value)
    assert "of good, spot goes from" in message(result, "drop_from_validation")
    assert "more than chance" in Path(result.report).read_text()
    assert fieldsight.test().drop is None

    shutil.copytree(Path("fieldsight-project", "models", fitted.model), "alone")
    shutil.rmtree("fieldsight-project")
    assert "no_drop" in kinds(fieldsight.test("site", model="./alone"))


def table_of(rows):
    for row, (pixels, *_) in enumerate(rows):
        save(pixels, Path("shots", f"{row}.png"))
    listed = [(f"shots/{row}.png", *cells) for row, (_, *cells) in enumerate(rows)]
    pl.DataFrame(listed, ["path", "label", "camera", "part"], orient="row").write_csv("shots.csv")
    return "shots.csv"


def test_a_camera_that_differs_drops_when_held_out_and_the_others_do_not():
    rows = []
    for seed in range(132):
        label, camera = ("good", "spot")[seed % 2], ("a", "<b>b</b>", "odd")[seed % 3]
        # The odd camera's defects look like nothing that the others see, and its good parts like their spots.
        looks = {"good": "spot", "spot": "crack"}[label] if camera == "odd" else label
        pixels = photo(seed, looks)
        rows.append((pixels // 3 if camera == "odd" else pixels, label, camera if seed else None, seed))
    rows += [(photo(200 + seed, "crack"), "crack", "odd", 200 + seed) for seed in range(8)]
    fieldsight.fit(table_of(rows), recall={"crack": 0.5})
    for path in part("test")["path"]:
        Path(path).unlink()
    result = fieldsight.stress(hold_out="Camera")
    held = {found.value: found for found in result.held_out}
    assert not result.corruptions
    assert sum(found.images for found in held.values()) >= len(rows) - len(part("test")) - 1
    assert held["odd"].drop["accuracy"].low > 0.1
    assert held["odd"].metrics["review_rate"].value == 1
    assert held["a"].metrics["accuracy"].value > 0.9
    assert 'Only camera "odd" has crack' in message(result, "unknown_class")
    assert "<b>b</b>" not in Path(result.report).read_text()
    for column, words in (("site", "columns are camera, part"), ("part", "2 to 60 values")):
        with pytest.raises(FieldsightError, match=words):
            fieldsight.stress(hold_out=column)


def test_a_part_seen_by_every_camera_never_teaches_the_fit_that_scores_it():
    # The labels are arbitrary, so only a leak could beat chance.
    rows = [
        (np.roll(photo(seed), shift, axis=0), ("x", "y")[seed % 2], camera, seed)
        for seed in range(40)
        for shift, camera in enumerate("ab")
    ]
    fieldsight.fit(table_of(rows), group="part")
    held = fieldsight.stress(hold_out="camera").held_out
    assert [found.images for found in held] == [40 - len(part("test")) // 2] * 2
    assert max(found.metrics["accuracy"].value for found in held) < 0.8


def test_a_detector_is_stressed_held_out_and_tested_on_fresh_data():
    rows = [(photo(seed), "good", "ab"[seed % 2], seed) for seed in range(36)]
    rows += [(photo(100 + seed, "crack"), "crack", "ab"[seed % 2], 100 + seed) for seed in range(8)]
    fieldsight.fit(table_of(rows), method="patchcore")
    result = fieldsight.stress(corruption="impulse_noise", severity=5, hold_out="camera")
    assert result.clean["false_alarm_rate"].value < 0.4
    assert result.corruptions[0].metrics["false_alarm_rate"].value == 1
    assert "raise a false alarm" in result.limits[0].claim
    assert result.limits[0].holds_up_to == {"impulse_noise": 0}
    assert [found.metrics["auroc"].value > 0.9 for found in result.held_out] == [True, True]
    for seed in range(6):
        save(fieldsight.corrupt(photo(500 + seed), "impulse_noise", 5), Path("site", "good", f"{seed}.png"))
    assert fieldsight.test("site").drop["false_alarm_rate"].value < -0.5
