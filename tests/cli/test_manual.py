"""The manual's `sh` and `python` blocks run, page by page. The commands in its other blocks must parse."""

import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import forked
import numpy as np
import polars as pl
import pytest
import typer
from field_helpers import wait_for
from helpers import make_folder, photo, save

import fieldsight
from fieldsight.cli.commands import app
from fieldsight.project.reviews import Reviews

ROOT = Path(__file__).parents[2]
PAGES = {
    str(page.relative_to(ROOT)): page.read_text("utf-8")
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


@pytest.fixture
def users_files():
    make_folder(Path("photos"), {"good": 60, "spot": 45})
    for folder, label, count, start in (
        ("good", "good", 40, 200),
        ("more-good", "good", 4, 300),
        ("defects", "spot", 16, 400),
    ):
        for seed in range(start, start + count):
            save(photo(seed, label), Path(folder, f"{seed}.png"))
    make_folder(Path("new"), {"good": 24, "spot": 18}, 500)
    save(photo(600), Path("part.jpg"))
    paths = sorted(Path("photos").glob("*/*"))
    parts = [(path.as_posix(), path.parent.name, path.stem, "ab"[int(path.stem) % 2]) for path in paths]
    pl.DataFrame(parts, ["path", "label", "part", "camera"], orient="row").write_csv("parts.csv")
    for seed, name in enumerate(("validation", "test", "rival")):
        rows = np.arange(400) + 1000 * (name == "validation")
        crack = 1 / (1 + np.exp(np.random.default_rng(seed).normal(2 - 4 * (rows % 2))))
        columns = {
            "id": rows,
            "label": np.where(rows % 2, "crack", "good"),
            "part": rows // 4,
            "camera": rows % 3,
        }
        pl.DataFrame(columns | {"prob.crack": crack, "prob.good": 1 - crack}).write_csv(f"{name}.csv")


def review_everything():
    """What a person does on the review page."""
    reviews = Reviews(Path("fieldsight-project"))
    while case := reviews.next_for("ana", ()):
        reviews.answer(case.number, "ana", Path(case.answer["path"] or "good/part.jpg").parent.name)


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs forks and a shell")
@pytest.mark.parametrize(
    "page", sorted(page for page in PAGES if {"sh", "python"} & dict(blocks(page)).keys())
)
def test_the_examples_run(page, users_files, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with ExitStack() as stack:
        for language, code in blocks(page):
            if language == "python":
                exec(code, {})
            for line in code.splitlines() if language == "sh" else ():
                program, *words = shlex.split(
                    line.replace(":8000", f":{port}").replace("--time 600", "--time 8")
                )
                if words[-1] == "&":
                    server = stack.enter_context(
                        subprocess.Popen([program, *words[:-1], "--port", str(port)])
                    )
                    stack.callback(server.terminate)
                    wait_for(lambda: listens(port), 60)
                elif program == "fieldsight":
                    status, output, _ = forked.run(words)
                    assert status == 0, (line, output)
                else:
                    assert b'"predicted"' in subprocess.check_output([program, *words])
                if words[0] == "monitor":
                    review_everything()


def test_every_command_in_the_manual_parses():
    commands = typer.main.get_group(app).commands
    lines = [
        line
        for page in PAGES
        for _, code in blocks(page)
        for line in re.findall(r"\bfieldsight (\w[^>&\n]*)", code)
    ]
    assert len(lines) > 40
    for line in lines:
        name, *words = shlex.split(line, comments=True)
        commands[name].make_context(name, words)


def test_the_python_reference_names_every_function():
    listed = {name.rpartition(".")[2] for name in re.findall(r"::: (\S+)", PAGES["docs/python.md"])}
    assert set(fieldsight.__all__) - listed == {"FieldsightError"}
