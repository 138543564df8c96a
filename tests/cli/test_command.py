import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import command, command_json, make_folder, photo, save


def test_the_main_job_with_awkward_names():
    for n in range(36):
        label, kind = [("불량", "spot"), ("=1+1", "crack"), ("[red]x", "good")][n % 3]
        save(photo(n, kind), Path(f"d/{label}/pièce {n:02}.png"))
    fitted = command_json("fit", "d")
    assert {
        "model",
        "folder",
        "method",
        "backbone",
        "precision",
        "latency_ms",
        "splits",
        "validation",
        "report",
        "findings",
    } <= set(fitted)
    assert set(fitted["splits"]["test"]) == {"images", "groups"}
    tested = command_json("test")
    assert (tested["looks"], tested["classes"], set(tested["metrics"]["accuracy"])) == (
        1,
        ["=1+1", "[red]x", "불량"],
        {"value", "low", "high"},
    )
    assert "[red]x" in command("test").stdout

    Path("d/불량/cut.jpg").write_bytes(b"\xff\xd8\xff")
    done = command(
        "predict", "d", env={**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    )
    rows = {row["path"]: row for row in csv.DictReader(io.StringIO(done.stdout))}
    assert len(rows) == 37
    assert all(Path(path).is_file() for path in rows)
    assert (rows["d/불량/pièce 00.png"]["predicted"], rows["d/=1+1/pièce 01.png"]["predicted"]) == (
        "불량",
        "'=1+1",
    )
    assert (rows["d/불량/cut.jpg"]["action"], rows["d/불량/cut.jpg"]["reason"]) == ("review", "unreadable")
    assert fitted["model"] in done.stderr
    command("predict", "d", "-o", "out.csv")
    assert Path("out.csv").read_text(encoding="utf-8") == done.stdout
    assert [row["path"] for row in command_json("predict", "d")] == list(rows)


def test_every_command_speaks_text_and_json(fitted):
    make_folder(Path("more"), {"good": 3}, start=500)
    Path("t.csv").write_text("id,label,predicted\ngood/0000.png,good,good\ngood/0001.png,spot,good\n")
    for arguments, field, words in (
        (["status"], "models", "130 images"),
        (["recalibrate", "--review", "0"], "validation", "Model m"),
        (["compare", "m1", "m2"], "differences", "No clear difference"),
        (["promote", "m1"], "model", fitted.model),
        (["evaluate", "t.csv"], "confusion", "50.0%"),
        (["agreement", "t.csv"], "krippendorff_alpha", "Fleiss"),
        (["audit", "--quick"], "duplicates", "130 images"),
        (["add", "more"], "added", "Added 3 images"),
        (["relabel", "t.csv"], "changes", "Changed 1 label"),
        (["datasheet"], "file", "DATASHEET.md"),
    ):
        assert words in command(*arguments).stdout
        assert field in command_json(*arguments)
    assert command("split").stdout.splitlines()[0] == "path,label,group,split"
    assert len(command_json("split")) == 133


def test_a_goal_that_is_not_certified_exits_with_3_and_still_writes_the_model(fitted):
    result = command_json("fit", "--recall", "spot=0.99", "--cost", "spot:good=5", status=3)
    assert (result["validation"]["goal"]["certified"], Path(result["folder"]).is_dir()) == (False, True)
    command("test", status=3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fit", "nowhere"], "no folder or table nowhere"),
        (["fit", "photos", "--group", "site"], 'no column "site"'),
        (["fit", "photos", "--recall", "spot"], "NAME=VALUE"),
        (["fit", "photos", "--roi", "0,0,500,500"], "does not fit"),
        (["fit", "photos", "--backbone", "resnet81"], "resnet18"),
        (["fit", "photos", "--seed", "-1"], "--seed"),
        (["test", "--model", "m9"], "m1-"),
        (["test", "--project", "none"], "no model in none"),
        (["predict", "nowhere"], "no file or folder"),
        (["predict", "photos", "-o", "photos/good/0000.png"], "ends in"),
        (["evaluate", "photos"], "no file"),
        (["status", "--project", "none"], "no project"),
    ],
)
def test_bad_input_gives_status_2_and_one_message(fitted, arguments, words):
    done = command(*arguments, "--json", status=2)
    assert done.stdout == ""
    assert words in done.stderr.splitlines()[-1]


def test_missing_weights_without_a_network_say_how_to_supply_them(fitted):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "hub", "FIELDSIGHT_CACHE": "cache"}
    assert "FIELDSIGHT_WEIGHTS" in command("fit", status=2, env=offline).stderr

    from huggingface_hub import hf_hub_download

    Path(f"{fitted.backbone}.safetensors").symlink_to(
        hf_hub_download(f"timm/{fitted.backbone}", "model.safetensors")
    )
    assert "Model m2" in command("fit", env={**offline, "FIELDSIGHT_WEIGHTS": "."}).stdout


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "rich"}),
        (["predict", "photos/spot"], {"torch", "polars", "scipy", "onnx"}),
        (["fit"], {"torch"}),
        (["evaluate", "t.csv"], {"torch", "onnxruntime", "cv2"}),
    ],
)
def test_commands_load_only_what_they_need(fitted, arguments, unwanted):
    Path("t.csv").write_text("label,predicted\na,a\n")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fieldsight", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & unwanted


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_threads_follow_the_cores_that_may_be_used():
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); from fieldsight.parallel "
        "import *; "
    )
    code += (
        "import threading, time; print(len(set(map_ordered(lambda _: time.sleep(0.01) or "
        "threading.get_ident(), range(9)))))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1"
