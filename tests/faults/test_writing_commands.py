"""Each command that writes, when it is killed, when the disk fills, and when it may not write at all.

FAULT_TRIALS sets the kills and the sizes of free space for each command.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import forked
import numpy as np
import pytest
from helpers import make_folder

import fieldsight

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs forks and mounts")
TRIALS = int(os.environ.get("FAULT_TRIALS", "2"))
COMMANDS = {
    "first fit": "fit photos --project fresh",
    "fit": "fit",
    "test": "test",
    "recalibrate": "recalibrate more --review 0.5",
    "add": "add more",
    "relabel": "relabel labels.csv",
    "promote": "promote m1",
    "split": "split -o out.csv",
    "predict": "predict photos -o out.csv --heatmaps maps",
    "predict --log": "predict more/spot --log --sample 1",
    "export": "export -o bundle",
    "audit": "audit --quick",
    "datasheet": "datasheet",
    "stress": "stress --corruption fog --severity 1",
}
DONE = (0, 3)
each_command = pytest.mark.parametrize("name", COMMANDS)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("faults") / "home"
    shutil.copytree(Path(__file__).parents[1] / "stored" / "format-2-classifier", home)
    (home / "project").rename(home / "fieldsight-project")
    make_folder(home / "more", {"good": 6, "spot": 6}, 500)
    (home / "labels.csv").write_text("path,label\ngood/0.jpg,spot\n")
    (home / "out.csv").write_text("an earlier result\n")
    fieldsight.export(project=home / "fieldsight-project", output=home / "bundle")
    return home


def reset(original):
    for entry in Path().iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    shutil.copytree(original, ".", dirs_exist_ok=True)


def state():
    """All that a user has stored, part by part. Every listed model must load and decide."""
    parts = {}
    for project in ("fieldsight-project", "fresh"):
        try:
            found = fieldsight.status(project=project)
        except fieldsight.FieldsightError as error:
            assert "There is no project" in str(error)
            parts[project] = None
            continue
        decided = [fieldsight.predict("photos", project=project, model=m.id).predicted for m in found.models]
        events = [event.event for event in found.ledger]
        parts[project] = (
            found.classes,
            decided,
            events,
            len(found.label_changes),
            found.decisions,
            found.reviews,
        )
    files = [*Path("photos").rglob("*.*"), *Path("more").rglob("*.*"), Path("out.csv")]
    return parts | {str(file): hashlib.sha256(file.read_bytes()).digest() for file in files}


@pytest.fixture
def outcomes(original, name, known={}):  # noqa: B006 - one whole run serves all tests of a command
    if name not in known:
        reset(original)
        before, (status, output, writes) = state(), forked.run(COMMANDS[name].split())
        assert status in DONE, output
        known[name] = before, state(), writes
    return known[name]


def check_recovery(name, before, after):
    """Each part is as it was or as it should be, and running the command again ends the job."""
    now = state()
    assert all(now[part] in (before[part], after[part]) for part in after)
    status, output, _ = forked.run(COMMANDS[name].split())
    assert status in DONE, output
    assert now != before or state() == after


@each_command
def test_a_kill_at_any_write_loses_nothing(original, outcomes, name):
    before, after, writes = outcomes
    for point in np.random.default_rng(list(name.encode())).permutation(writes)[:TRIALS].tolist():
        reset(original)
        assert forked.run(COMMANDS[name].split(), dying_at=point + 1)[0] == -9
        check_recovery(name, before, after)


@contextmanager
def small_disk(monkeypatch):
    disk = Path.cwd() / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=48m", "test", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a disk needs root")
    try:
        with monkeypatch.context() as inside:
            inside.chdir(disk)
            yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", disk], check=True)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@each_command
def test_a_full_disk_loses_nothing(original, outcomes, name, monkeypatch):
    before, after, _ = outcomes
    with small_disk(monkeypatch):
        for free in [0, *np.geomspace(20_000, 20_000_000, TRIALS - 1).astype(int)]:
            reset(original)
            with Path("filler").open("wb") as filler:
                os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(".").free - free)
            status, output, _ = forked.run(COMMANDS[name].split())
            Path("filler").unlink()
            assert status in DONE or (status == 2 and "space" in output), output
            assert status == 2 or state() == after
            assert not list(Path().rglob(".partial-*"))
            check_recovery(name, before, after)


def test_a_read_only_project_still_decides_and_refuses_what_it_cannot_record(original, monkeypatch):
    with small_disk(monkeypatch) as remount:
        reset(original)
        before = state()
        remount("ro")
        for name, line in COMMANDS.items():
            status, output, _ = forked.run(line.split())
            assert status == 2 and "Cannot write" in output and "accuracy" not in output, (name, output)
        for line in ("predict photos", "status", "compare m1 m1"):
            status, output, _ = forked.run(line.split())
            assert status == 0, output
        assert state() == before


def test_commands_at_once_each_finish_or_say_that_they_must_wait(original):
    reset(original)
    names = ("fit", "fit", "add", "relabel", "test", "test", "promote", "predict --log")
    ends = [wait() for wait in [forked.start(COMMANDS[name].split()) for name in names]]
    assert all(status in DONE or "Another command" in output for status, output, _ in ends), ends
    done = [name for name, (status, _, _) in zip(names, ends, strict=True) if status in DONE]
    found = fieldsight.status()
    assert {"test", "promote", "predict --log"} < set(done)
    assert (len(found.models), found.images, len(found.label_changes), found.decisions) == (
        1 + done.count("fit"),
        20 + 12 * done.count("add") + bool({"fit", "add", "relabel"} & set(done)),  # one was reviewed
        done.count("relabel"),
        3 + 6,
    )
    assert [event.event for event in found.ledger].count("look") == 3 and state()
