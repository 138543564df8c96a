from dataclasses import dataclass
from typing import Unpack

from fieldsight.cluster import spreading
from fieldsight.dataset.adequacy import part_sizes
from fieldsight.dataset.dataset import PartSize
from fieldsight.findings import Finding
from fieldsight.paths import StrPath
from fieldsight.project.intake import take_in
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.workflows.options import DataOptions, settings_with, source_of


@dataclass(frozen=True)
class Addition:
    added: dict[str, int]  # new images, by the side that they joined
    splits: dict[str, PartSize]
    findings: list[Finding]


@spreading
def add(
    data: StrPath,
    *,
    project: StrPath = DEFAULT_PROJECT,
    fresh_test: bool = False,
    seed: int = 0,
    ray: str | None = None,
    **options: Unpack[DataOptions],
) -> Addition:
    """Bring in new images. Each joins its group's side, and no earlier image moves.

    With `fresh_test`, those that are tied to no earlier image become the test set, and the old one retires.
    """
    store = Project(project)
    store.require_dataset()
    with store.locked():
        known = store.dataset()["hash"]
        settings = settings_with(store.settings(), options)
        intake = take_in(store, source_of(data, options), settings, seed, add=True, fresh_test=fresh_test)
        store.save(intake.state)
    frame = intake.state.dataset.frame
    added = frame.filter(~frame["hash"].is_in(known))["split"].value_counts().sort("split")
    return Addition(dict(added.iter_rows()), part_sizes(intake.state.dataset), intake.findings)
