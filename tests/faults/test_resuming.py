import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import make_folder, photo, save

import fieldsight
from fieldsight.images import files, preprocess, survey
from fieldsight.progress import listener
from fieldsight.workflows import deciding


@pytest.fixture
def decoded(monkeypatch):
    calls, decode = [], preprocess.decode
    for module in (preprocess, survey):
        monkeypatch.setattr(
            module, "decode", lambda *given, **more: calls.append(1) or decode(*given, **more)
        )
    return calls


def stopped(work, task, at):
    def stop(name, done, total):
        if name == task and done >= at:
            raise KeyboardInterrupt

    token = listener.set(stop)
    with pytest.raises(KeyboardInterrupt):
        work()
    listener.reset(token)


@pytest.mark.parametrize("options", [{}, {"log": True}])
def test_predict_goes_on_where_it_stopped_but_for_a_changed_file(fitted, decoded, monkeypatch, options):
    monkeypatch.setattr(deciding, "SAVE_SECONDS", 0)
    monkeypatch.setattr("fieldsight.parallel.usable_cores", lambda: 1)
    stopped(lambda: fieldsight.predict("photos", output="out.csv", **options), "Predicting", 97)
    assert not Path("out.csv").exists()
    save(photo(999, "spot"), Path("photos/crack/0100.png"))
    decoded.clear()
    resumed = fieldsight.predict("photos", **options)
    assert len(decoded) == 130 - 72 + 8  # nine batches were done, and one of them has changed
    assert fieldsight.status().decisions == (130 + 8) * len(options)
    decoded.clear()
    assert list(fieldsight.predict("photos", **options)) == list(resumed) and resumed.predicted[0] == "spot"
    assert len(decoded) == 130


def test_an_audit_outside_a_project_goes_on_where_it_stopped(decoded, monkeypatch):
    monkeypatch.setattr(files, "CACHED_AT_ONCE", 16)
    make_folder(Path("photos"), {"good": 40, "spot": 20})
    stopped(lambda: fieldsight.audit("photos", quick=True), "Reading images", 40)
    decoded.clear()
    resumed = fieldsight.audit("photos", quick=True)
    assert len(decoded) == 60 - 48
    assert fieldsight.audit("photos", quick=True) == resumed and len(decoded) == 12 + 60
    assert not Path("fieldsight-project").exists()


@pytest.mark.parametrize("damage", ["cut", "bytes changed", "zeroed"])
def test_a_damaged_cache_gives_the_same_model(fitted, damage):
    rng = np.random.default_rng(0)
    fieldsight.split()  # the images have moved, so this caches them anew
    for file in Path("fieldsight-project/cache").glob("*.db"):
        content = np.frombuffer(file.read_bytes(), np.uint8).copy()
        content[rng.integers(len(content), size=200)] ^= 0x5A * (damage == "bytes changed")
        content[len(content) // 3 :] *= damage != "zeroed"
        file.write_bytes(content[: len(content) // 2 if damage == "cut" else None].tobytes())
    assert fieldsight.fit().validation.metrics == fitted.validation.metrics


def test_a_project_that_moved_alone_says_how_to_find_its_images(fitted):
    shutil.move("fieldsight-project", "elsewhere/project")
    assert fieldsight.predict("photos/spot", project="elsewhere/project").predicted == ["spot"] * 30
    for function in (fieldsight.test, fieldsight.fit):
        with pytest.raises(fieldsight.FieldsightError, match="new place"):
            function(project="elsewhere/project")
    assert fieldsight.fit("photos", project="elsewhere/project").splits == fitted.splits
