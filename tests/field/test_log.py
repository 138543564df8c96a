import csv
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from field_helpers import PROJECT, png, sql, strange, wait_for
from helpers import command, command_json, kinds, make_folder, photo
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fieldsight
from fieldsight import FieldsightError
from fieldsight.project import following
from fieldsight.project.log import draw
from fieldsight.project.reviews import Reviews

pytestmark = pytest.mark.usefixtures("fitted")


def written(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)


def test_predict_logs_only_when_asked_and_answers_the_same():
    make_folder(Path("new"), {"spot": 9}, start=900)
    written("new/odd.png", strange(0))
    written("new/empty.png", b"")
    plain = list(fieldsight.predict("new"))
    assert fieldsight.status().decisions == 0
    assert command_json("predict", "new", "--log", "--metadata", "camera=a=b", "--sample", 0) == plain
    assert sql("SELECT camera, decisions FROM streams") == [("a=b", 11)]
    doubtful = {Path(row["path"]).read_bytes() for row in plain if row["reason"] not in ("", "unreadable")}
    assert {file.read_bytes() for file in (PROJECT / "field").iterdir()} == doubtful >= {strange(0)}
    assert {file.name for file in PROJECT.glob("project.db*")} == {"project.db"}
    assert "pictures_not_kept" in kinds(fieldsight.predict("new", log=True, sample=1, disk_cap=0))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metadata": {"camera": "a"}}, "without --log"),
        ({"until_idle": 1}, "without --follow"),
        ({"heatmaps": "photos/maps"}, "among the images"),
        ({"log": True, "disk_cap": -1}, "--disk-cap"),
    ],
)
def test_options_that_cannot_work_are_refused(options, cause):
    with pytest.raises(FieldsightError, match=cause):
        fieldsight.predict("photos", **options)


def test_the_draw_for_the_sample_is_uniform_and_follows_the_seed():
    lots = np.array([[draw("sample", seed, str(name)) for name in range(20_000)] for seed in (0, 1)])
    assert np.mean(lots < 0.02, axis=1) == pytest.approx(0.02, abs=0.003)
    assert abs(np.corrcoef(lots)[0, 1]) < 0.03


def test_a_project_of_format_1_reads_unchanged_and_migrates_on_a_write():
    for table in ("decisions", "streams", "cases", "reviews"):
        sql(f"DROP TABLE {table}")
    sql("PRAGMA user_version = 1")
    content, images = (PROJECT / "project.db").read_bytes(), sql("SELECT * FROM images")
    before = fieldsight.status()
    assert (before.decisions, before.images) == (0, 130)
    assert (PROJECT / "project.db").read_bytes() == content
    fieldsight.predict("photos/spot", log=True)
    assert (sql("PRAGMA user_version"), sql("SELECT * FROM images")) == ([(2,)], images)
    assert (fieldsight.status().models, fieldsight.status().decisions) == (before.models, 30)


def test_a_case_has_the_majority_of_the_labels_that_stand():
    written("odd.png", strange(0))
    fieldsight.predict("odd.png", log=True)
    reviews = Reviews(PROJECT)

    @settings(max_examples=15, suppress_health_check=[HealthCheck.differing_executors])
    @given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["good", "spot", "undo"])), max_size=8))
    def check(steps):
        votes = {}
        for reviewer, label in [*((name, "undo") for name in "abc"), *steps]:
            if label == "undo":
                reviews.undo(1, reviewer)
                votes.pop(reviewer, None)
            else:
                reviews.answer(1, reviewer, label)
                votes[reviewer] = label
        assert {reviewer: label for _, reviewer, label in reviews.votes()} == votes
        cast = list(votes.values())
        assert reviews.case(1).label == next((one for one in cast if 2 * cast.count(one) > len(cast)), None)

    check()


def test_following_waits_for_whole_files(monkeypatch, model):
    monkeypatch.setattr(following, "SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(following, "PATIENCE_SECONDS", 2)
    whole, bitmap = png(900, "spot"), cv2.imencode(".bmp", photo(901, "crack"))[1].tobytes()
    written("camera/first.png", png(902))
    stop = threading.Event()

    def logged():
        return [Path(file).name for (file,) in sql("SELECT file FROM decisions")]

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(fieldsight.predict, "camera", follow=True, log=True, stop=stop)
        try:
            wait_for(logged)
            written("camera/stalled.png", whole[:5000])
            written("camera/broken.png", b"never an image")
            with Path("camera/filled.bmp").open("wb", buffering=0) as file:
                file.write(bitmap[:2000])
                if sys.platform == "linux":  # full size, and readable, while it is still being written
                    file.truncate(len(bitmap))
                time.sleep(0.6)
                file.write(bitmap[2000:])
            written("camera/stalled.png", whole)
            wait_for(lambda: len(logged()) >= 4)
            written("camera/first.png", png(903, "spot"))
            wait_for(lambda: len(logged()) >= 5)
        finally:
            stop.set()
    rows = list(running.result())
    assert sorted(logged()) == ["broken.png", "filled.bmp", "first.png", "first.png", "stalled.png"]
    for name in ("filled.bmp", "stalled.png", "broken.png", "first.png"):
        last = [row for row in rows if row["path"].endswith(name)][-1]
        assert last == pytest.approx(next(iter(model.predict(f"camera/{name}"))), abs=1e-4)


def test_following_again_goes_on_where_it_stopped():
    written("camera/a.png", png(900))
    arguments = ["predict", "camera", "--follow", "--log", "-o", "out.csv"]
    with subprocess.Popen([sys.executable, "-m", "fieldsight", *arguments]) as process:
        try:
            wait_for(lambda: Path("out.csv").exists() and "a.png" in Path("out.csv").read_text())
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    shutil.copy("camera/a.png", "camera/b.png")
    command(*arguments, "--until-idle", 0)
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [row["path"] for row in rows] == ["camera/a.png", "camera/b.png"]
