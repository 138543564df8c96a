import json
import shutil
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import command_json, kinds, message
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

import fieldsight
from fieldsight import FieldsightError
from fieldsight.methods import racing
from fieldsight.methods.job import Network
from fieldsight.methods.racing import Race, pareto
from fieldsight.methods.stand_in import stand_in
from fieldsight.methods.trials import Bench, Score, Trial
from fieldsight.nets import recovery
from fieldsight.nets.catalogue import CATALOGUE, DEFAULT_BACKBONE, Backbone, Entry, backbone_graph, entry_for
from fieldsight.runtime.features import Extractor


class KnownBench(Bench):
    """Times and scores by formula, on a clock that only its work moves."""

    def __init__(self, monkeypatch, int8_time=0.7, int8_loss=0.0, precision="auto"):
        self.now, self.int8_time, self.int8_loss = 0.0, int8_time, int8_loss
        monkeypatch.setattr(racing, "time", SimpleNamespace(monotonic=lambda: self.now))
        train = SimpleNamespace(dataset=range(2000))
        super().__init__(SimpleNamespace(train=train, backbone=None, prune=None, precision=precision))
        self.typical_image = np.zeros((300, 300))

    def network(self, trial):
        return Network(trial.backbone.name, trial.precision, None)

    def _exact(self, backbone):
        return Trial(backbone, "fp32", b"")

    untrained = _exact

    def rounded(self, exact):
        return iter([Trial(exact.backbone, "int8", graph) for graph in (b"bold", b"careful")])

    def work(self, backbone):
        return (
            20 * entry_for(backbone.name).gmacs * (backbone.size / 224) ** 2 * backbone.depth * backbone.width
        )

    def measure(self, trial):
        self.now += 0.3
        return 0.5 + self.work(trial.backbone) * (self.int8_time if trial.precision == "int8" else 1)

    def seconds_an_image(self, trial, views):
        return views * self.work(trial.backbone) / 1000

    def _score(self, trial, images):
        self.now += images * self.seconds_an_image(trial, 1)
        backbone = trial.backbone
        value = (
            0.8
            + backbone.size / 4000
            + 0.05 * ("v3_large" in backbone.name)
            - 0.1 * backbone.is_scaled
            - 20 / images
        )
        value -= {b"": 0, b"bold": self.int8_loss, b"careful": self.int8_loss / 4}[trial.graph]
        return Score(images, value, value, 1 - value)


def winner(bench, budget, deadline=300):
    outcome = Race(bench, budget, deadline).run()
    return next(candidate for candidate in outcome.candidates if candidate.chosen), outcome


@pytest.mark.parametrize(("budget", "size"), [(2, 128), (3, 176), (5, 224)])
def test_the_best_that_fits_wins(budget, size, monkeypatch):
    chosen, outcome = winner(KnownBench(monkeypatch), budget)
    assert (chosen.backbone, chosen.size, chosen.precision, chosen.images) == (
        CATALOGUE[1].name,
        size,
        "int8",
        2000,
    )
    assert chosen.pareto and chosen.latency_ms < budget
    assert any(c.width < 1 for c in outcome.candidates) and any(c.depth < 1 for c in outcome.candidates)
    assert sum(c.images < 2000 for c in outcome.candidates) > len(outcome.candidates) / 4


@pytest.mark.parametrize("int8", [{"int8_time": 1.0}, {"int8_loss": 0.011}])
def test_auto_takes_int8_only_if_it_is_faster_and_loses_under_a_point(int8, monkeypatch):
    assert winner(KnownBench(monkeypatch, **int8), 3)[0].precision == "fp32"


def test_int8_on_request_steps_back_before_it_gives_up(monkeypatch):
    chosen, outcome = winner(KnownBench(monkeypatch, int8_loss=0.02, precision="int8"), 3)
    assert chosen.name.endswith("int8, try 2") and "int8" in kinds(outcome.network)
    chosen, outcome = winner(KnownBench(monkeypatch, int8_loss=0.05, precision="int8"), 3)
    assert chosen.precision == "fp32" and chosen.latency_ms < 3 and "int8_refused" in kinds(outcome.network)


@pytest.mark.parametrize("seconds", [70, 120, 600])
def test_time_is_left_to_fit_the_winner(seconds, monkeypatch):
    bench = KnownBench(monkeypatch)
    chosen, _ = winner(bench, 3, seconds)
    fitting = 2000 * bench.seconds_an_image(Trial(Backbone(chosen.backbone, chosen.size), "", b""), 4) + 16
    assert bench.now + fitting < seconds and chosen.latency_ms < 3


def test_the_fastest_is_kept_if_nothing_fits(monkeypatch):
    chosen, outcome = winner(KnownBench(monkeypatch), 0.1)
    assert chosen is outcome.candidates[0] and "nothing_fits" in kinds(outcome.network)


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1))
def test_the_front_holds_the_best_for_every_budget(points):
    front = {point for point, on in zip(points, pareto(points), strict=True) if on}
    within = ([point for point in points if point[0] <= budget] for budget in range(1, 7))
    assert front == {max(found, key=lambda point: (point[1], -point[0])) for found in within if found}


def test_a_stand_in_is_as_much_work_as_the_model(fitted_once, model):
    extractor = Extractor(backbone_graph(Backbone()), model.card.preprocess, None, 120)
    made_up = stand_in(
        Network("", "fp32", extractor), fitted_once.result.splits["train"].images, model.card.classes
    )
    Path("made-up.onnx").write_bytes(made_up.graph)
    ours, real = (fieldsight.profile(name, seconds=0) for name in ("made-up.onnx", fitted_once.folder))
    assert (ours.macs, ours.parameters) == pytest.approx((real.macs, real.parameters), rel=0.01)


@pytest.fixture
def small_catalogue(monkeypatch):
    monkeypatch.setattr(
        racing, "CATALOGUE", (Entry(DEFAULT_BACKBONE, 0.19, (64,)), Entry("no_such_net", 0.1))
    )
    monkeypatch.setattr(recovery, "STEPS", 3)


def test_search_saves_its_winner_and_plots_the_front(fitted, small_catalogue):
    result = fieldsight.search(latency=5000, time=3600, precision="fp32")
    (chosen,) = (candidate for candidate in result.candidates if candidate.chosen)
    assert chosen.score == max(candidate.score for candidate in result.candidates) and not result.fell_short
    assert fieldsight.load(result.folder).card.preprocess.width == chosen.size
    assert "no_such_net" in message(result, "candidate_left_out")
    if not shutil.which("chromium"):
        pytest.skip("the plot needs Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(Path(result.report).resolve().as_uri())
        plot, marks = page.locator("#front").bounding_box(), page.locator(".candidate rect").all()
        across = [mark.bounding_box()["x"] for mark in marks]
        assert (
            len(marks) == 3
            and across == sorted(across)
            and plot["x"] < across[0]
            and across[-1] < plot["x"] + plot["width"]
        )
        assert all(
            word in page.locator("#front").text_content() for word in ("pruned", "distilled", "budget")
        )


def test_a_slower_device_changes_the_verdict(fitted, small_catalogue):
    there = asdict(fieldsight.profile(runtime="onnxruntime", precision="fp32", seconds=0.02))
    there["measured"] = [row | {"median_ms": 1e5 * row["median_ms"]} for row in there["measured"]]
    Path("device.json").write_text(json.dumps(there), encoding="utf-16")  # as PowerShell writes it
    result = fieldsight.search(latency=500, time=0.1, precision="fp32", timings="device.json")
    assert result.fell_short and {"estimated_latency", "nothing_fits", "search_cut_short", "over_time"} <= {
        *kinds(result)
    }

    for content, complaint in (("[]", "not a profile"), (json.dumps(there | {"macs": 1}), "another network")):
        Path("device.json").write_text(content)
        with pytest.raises(FieldsightError, match=complaint):
            fieldsight.search(timings="device.json")


def test_fit_says_when_nothing_fits(fitted):
    result = command_json("fit", "--latency", "0.001", "--precision", "fp32", status=3)
    assert {"nothing_fits", "latency_missed"} <= {finding["kind"] for finding in result["findings"]}


@pytest.mark.parametrize(("later", "is_over"), [(5.0, False), (40.0, True)])
def test_one_slow_timing_does_not_miss_the_budget(fitted, monkeypatch, later, is_over):
    timings = iter([50.0])
    monkeypatch.setattr("fieldsight.runtime.model.median_ms", lambda _: next(timings, later))
    result = fieldsight.recalibrate()
    assert (result.latency_ms, "over_latency_budget" in kinds(result)) == (later, is_over)
