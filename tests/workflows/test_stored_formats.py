"""What earlier releases stored. Each folder of `stored` was written by a release of its format."""

import json
import shutil
from pathlib import Path

import pytest

import fieldsight


@pytest.fixture(
    params=sorted((Path(__file__).parents[1] / "stored").iterdir()), ids=lambda folder: folder.name
)
def stored(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return request.param.name


def test_a_stored_model_decides_as_it_did(stored):
    then = json.loads(Path("decisions.json").read_text())
    now = list(fieldsight.predict("photos", project="project", heatmaps="maps"))
    assert now == [pytest.approx(row, abs=1e-3) for row in then]
    assert len(list(Path("maps").iterdir())) == len(then)


def test_a_stored_project_keeps_its_split_and_ledger_and_can_be_worked_on(stored):
    before = fieldsight.status(project="project")
    assert (before.images, before.looks, [event.event for event in before.ledger]) == (
        20,
        1,
        ["look", "promotion"],
    )
    assert (before.decisions, sum(before.reviews.values())) == ((0, 0) if stored == "format-1" else (3, 3))
    assert fieldsight.test(project="project").looks == 2
    assert fieldsight.recalibrate(project="project").validation.goal.catch == 0.5
    assert fieldsight.fit(project="project").splits == before.splits
    assert [model.in_use for model in fieldsight.status(project="project").models] == [True, False, False]
