import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from field_helpers import PROJECT, sql
from helpers import command_json, kinds, photo, save
from scipy import signal, stats
from threadpoolctl import threadpool_limits

import fieldsight
from fieldsight import FieldsightError
from fieldsight.decision.goal import Promise
from fieldsight.drift.observations import OBSERVATION, PIXEL_MEASURES, SKETCH
from fieldsight.drift.reference import Reference
from fieldsight.drift.sample import Sample, field_figures
from fieldsight.drift.signals import _serial_dependence, spent
from fieldsight.drift.streams import Stream
from fieldsight.drift.watching import budget_of_look, watch
from fieldsight.project.reviews import Reviews, weighted

CLASSES = ("good", "bad")
LABELS = ["good"] * 7 + ["spot"] * 3 + ["crack"] * 3
CHANGES = {
    "same": lambda pixels: pixels,
    "sharpness": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 2),
    "blueness": lambda pixels: (pixels * [1, 1, 0.75]).astype(np.uint8),
}


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """The matrices are small, and idle BLAS threads spin."""
    with threadpool_limits(1):
        yield


def simulated(rng, count, memory=0.0, shift=0.0):
    """Observations with skewed signals. Each frame keeps `memory` of the one before."""
    noise = rng.normal(size=(count + 200, 8 + SKETCH))
    latent = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[200:] + shift
    found = np.zeros(count, OBSERVATION)
    for place, name in enumerate((*PIXEL_MEASURES, "novelty")):
        found[name] = np.exp(latent[:, place]) if place % 2 else latent[:, place]
    found["confidence"], found["score"] = 1 / (1 + np.exp(2 * latent[:, 6] - 4)), np.nan
    found["review"], found["predicted"] = found["confidence"] < 0.8, latent[:, 7] > 1.6
    found["sketch"] = latent[:, 8:] / np.arange(1, SKETCH + 1)
    return found


def reference_of(found, camera=""):
    return Reference(found, np.arange(len(found)), np.resize(camera, len(found)))


def alarms(reference, found, camera="", **options):
    stream = Stream(np.arange(len(found)), np.zeros(len(found)), np.full(len(found), camera, object), found)
    return {seen.signal.name for seen in watch(reference, stream, CLASSES, **options) if seen.signal.drift}


def folder_of(name, count, start):
    for seed in range(start, start + count):
        save(
            CHANGES[name](photo(seed, LABELS[seed * 5 % 13])),
            Path(name, LABELS[seed * 5 % 13], f"{seed}.png"),
        )
    return sorted(Path(name).rglob("*.png"), key=lambda path: path.name)


@pytest.mark.parametrize(("held_out", "size", "memory"), [(15, 300, 0), (200, 30, 0), (200, 100, 0.95)])
def test_false_alarms_stay_under_five_percent(held_out, size, memory):
    rng = np.random.default_rng(0)
    raised = [
        bool(alarms(reference_of(simulated(rng, held_out)), simulated(rng, size, memory), windows=[size]))
        for _ in range(120)
    ]
    assert np.mean(raised) <= 0.05


def test_an_alarm_needs_an_effect_that_matters():
    rng = np.random.default_rng(0)
    reference, slight = reference_of(simulated(rng, 2000)), simulated(rng, 2000, shift=0.15)
    assert stats.ttest_ind(reference.observations["brightness"], slight["brightness"]).pvalue < 1e-3
    assert not alarms(reference, slight, windows=[2000])
    assert {"brightness", "contrast", "embedding"} <= alarms(reference, simulated(rng, 100, shift=1))
    # Under a fixed camera, ten deviations can still be a quarter of a grey level.
    steady = simulated(rng, 100)
    reference.observations["brightness"] *= 1e-4
    steady["brightness"] = 1e-4 * (steady["brightness"] + 10)
    assert not alarms(reference, steady)


def test_a_stopped_line_is_no_drift_but_a_covered_lens_is():
    rng = np.random.default_rng(0)
    reference = reference_of(simulated(rng, 200))
    assert (
        sum(bool(alarms(reference, np.repeat(simulated(rng, 1), 100), windows=[100])) for _ in range(40)) <= 2
    )
    covered = np.repeat(simulated(rng, 1), 100)
    covered["contrast"] = 0
    assert "blank_frames" in alarms(reference, covered, budget=budget_of_look(10**5))


def test_a_known_camera_is_judged_against_itself():
    rng = np.random.default_rng(0)
    both = reference_of(simulated(rng, 400), ["left", "right"])
    both.observations["redness"][1::2] += 4
    left = simulated(rng, 300)
    assert not alarms(both, left, "Left")
    assert alarms(both, left, "right") == alarms(both, left, "new") == {"redness"}


def test_dependence_and_spending_match_their_formulas():
    series = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(50_000, 1)), axis=0)
    assert _serial_dependence(series, np.zeros(len(series), int)) == pytest.approx(
        (1 + 0.8) / (1 - 0.8), rel=0.15
    )
    assert 0.9 < sum(map(spent, range(1, 100_000))) < 1


def field_sample(rng, catch=0.9):
    """Automatic decisions are 95% right and doubtful ones 50%; reviewers get to few of the automatic ones."""
    count = 1500
    doubtful, bad = rng.random(count) < 0.2, rng.random(count) < 0.5
    right = rng.random(count) < np.where(doubtful, 0.5, np.where(bad, 1 - (1 - catch) / 0.8, 0.95))
    labelled = rng.random(count) < np.where(doubtful, 0.9, 0.2)
    cases = [
        SimpleNamespace(weight=50, state="", label=done or None, answer={"action": kind})
        for done, kind in zip(labelled, doubtful, strict=True)
    ]
    found = np.zeros(count, OBSERVATION)
    found["review"], found["predicted"], found["confidence"] = (
        doubtful,
        bad == right,
        np.where(doubtful, 0.6, 0.99),
    )
    alone = np.eye(labelled.sum(), dtype=bool)
    sample = Sample(found[labelled], bad[labelled].astype(int), doubtful[labelled], weighted(cases)[1], alone)
    promise = Promise("catch", None, 0.96, 0.5, True, 0.96, 100, 0)
    return field_figures(sample, CLASSES, 0, (promise,), waiting=0, complete=True, budget=0.25)


def test_field_figures_are_free_of_the_queues_bias():
    rng = np.random.default_rng(0)
    found = [field_sample(rng, catch=0.96) for _ in range(60)]
    truths = {
        "accuracy": 0.86,
        "auto_accuracy": 0.95,
        "escape_rate": 0.04,
        "overconfidence": 0.052,
        "ece": 0.052,
    }
    for name, truth in truths.items():
        estimates = [figures.metrics[name] for figures in found]
        assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(truth, abs=0.008)
        assert np.mean([estimate.low <= truth <= estimate.high for estimate in estimates]) >= 0.9
    assert "broken" not in {figures.promises[0].verdict for figures in found}
    assert field_sample(rng, catch=0.75).promises[0].verdict == "broken"
    assert field_sample(rng, catch=1).promises[0].verdict == "holds"


def test_a_long_good_past_does_not_hide_a_recent_failure():
    found, count = np.zeros(2000, OBSERVATION), np.arange(2000)
    found["confidence"] = 0.99
    truth = ((count >= 1970) & (count % 3 > 0)).astype(int)
    sample = Sample(found, truth, found["review"], np.ones(2000), np.eye(2000, dtype=bool))
    promise = Promise("auto_accuracy", None, 0.95, 0.5, True, 0.95, 100, 0)
    figures = field_figures(sample, CLASSES, 0, (promise,), waiting=0, complete=True, budget=0.25)
    assert figures.metrics["auto_accuracy"].value == 0.99
    assert (figures.promises[0].verdict, figures.promises[0].images) == ("broken", 30)


def test_monitor_judges_files_with_or_without_a_stored_reference(fitted):
    same, blurred = folder_of("same", 60, 1000), folder_of("sharpness", 60, 2000)
    alone = shutil.copytree(PROJECT / "models" / fitted.model, "alone")
    stored = fieldsight.monitor(same, model=alone, project="none")
    assert not stored.drift and not Path("none").exists()
    (PROJECT / "models" / fitted.model / "reference.npz").unlink()
    rebuilt = fieldsight.monitor(same)
    assert {s.name: s.effect for s in rebuilt.signals} == pytest.approx(
        {s.name: s.effect for s in stored.signals}, abs=0.01
    )
    (cached,) = (PROJECT / "cache").glob("*reference.npz")
    cached.write_bytes(b"damaged")
    assert fieldsight.monitor(same).signals == rebuilt.signals

    result = command_json("monitor", "sharpness", status=3)
    sharpness = next(found for found in result["signals"] if found["name"] == "sharpness")
    assert result["drift"] is sharpness["drift"] is True
    assert {Path(path) for path in sharpness["images"]} <= set(blurred)
    assert "Drift" in Path(result["report"]).read_text()
    with pytest.raises(FieldsightError, match="30 readable images"):
        fieldsight.monitor(same[:5])
    with pytest.raises(FieldsightError, match="no logged decisions"):
        fieldsight.monitor()


@pytest.mark.usefixtures("fitted")
def test_monitor_names_the_camera_that_drifts_and_the_promise_that_breaks():
    fieldsight.promote(fieldsight.recalibrate(auto_accuracy=0.9).model)
    same = folder_of("same", 100, 1000)
    fieldsight.predict(same[:10], log=True, sample=1, metadata={"camera": "left"})
    assert "too_few_decisions" in kinds(fieldsight.monitor())
    fieldsight.predict(same[10:], log=True, sample=1, metadata={"camera": "left"})
    for number, file in sql("SELECT number, file FROM decisions"):
        Reviews(PROJECT).answer(number, "a", Path(file).parent.name)
    calm = fieldsight.monitor()
    right = sum(
        row["predicted"] == path.parent.name for row, path in zip(fieldsight.predict(same), same, strict=True)
    )
    assert (calm.fell_short, calm.field.metrics["accuracy"].value) == (False, right / 100)

    for number in range(1, 101):
        Reviews(PROJECT).answer(number, "a", "crack")
    wrong = fieldsight.monitor()
    assert (wrong.drift, wrong.promise_broken, wrong.fell_short) == (False, True, True)
    assert "no longer holds" in Path(wrong.report).read_text()

    fieldsight.predict(folder_of("blueness", 40, 2000), log=True, metadata={"camera": "right"})
    result = fieldsight.monitor()
    assert {camera.name: camera.drift for camera in result.cameras} == {"left": False, "right": True}
    assert ("blueness", "right") in {(s.name, s.camera) for s in result.signals if s.drift}
