import pytest

import fieldsight


@pytest.fixture(scope="session")
def int8_once(fitted_once, tmp_path_factory):
    project = tmp_path_factory.mktemp("int8") / "project"
    result = fieldsight.fit(fitted_once.home / "photos", project=project, precision="int8")
    return project / "models" / result.model
