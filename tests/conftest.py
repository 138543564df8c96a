import shutil
from types import SimpleNamespace

import pytest
from helpers import make_folder
from hypothesis import settings

import fieldsight

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def fitted_once(tmp_path_factory):
    """A project with one model on real pretrained weights. Tests that change it use `fitted`."""
    home = tmp_path_factory.mktemp("fitted")
    make_folder(home / "photos", {"good": 70, "spot": 30, "crack": 30})
    result = fieldsight.fit(home / "photos", project=home / "fieldsight-project")
    return SimpleNamespace(
        home=home, result=result, folder=home / "fieldsight-project" / "models" / result.model
    )


@pytest.fixture(scope="session")
def model(fitted_once):
    return fieldsight.load(fitted_once.folder)


@pytest.fixture
def fitted(fitted_once, tmp_path):
    """That project and its images, moved together into the working directory."""
    shutil.copytree(fitted_once.home, tmp_path, dirs_exist_ok=True)
    return fitted_once.result
