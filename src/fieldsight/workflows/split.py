from collections.abc import Iterator
from dataclasses import dataclass
from typing import Unpack

from fieldsight.cluster import spreading
from fieldsight.dataset.adequacy import class_counts, part_sizes
from fieldsight.dataset.dataset import PartSize
from fieldsight.findings import Finding
from fieldsight.paths import StrPath, shown
from fieldsight.project.intake import UnrelatedDataError, take_in
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.project.records import Settings
from fieldsight.storage import output_file
from fieldsight.tables.formats import KINDS
from fieldsight.tables.write import write_table
from fieldsight.workflows.options import DataOptions, settings_with, source_of

COLUMNS = ("path", "label", "group", "split")


@dataclass(frozen=True)
class SplitResult:
    """One row per readable image, with each column as an attribute."""

    path: list[str]
    label: list[str]
    group: list[int]
    split: list[str]
    splits: dict[str, PartSize]
    classes: dict[str, dict[str, int]]
    project: str | None  # where the split is stored, if anywhere
    findings: list[Finding]

    def __len__(self) -> int:
        return len(self.path)

    def __iter__(self) -> Iterator[dict[str, object]]:
        return (
            dict(zip(COLUMNS, row, strict=True))
            for row in zip(self.path, self.label, self.group, self.split, strict=True)
        )


@spreading
def split(
    data: StrPath | None = None,
    *,
    project: StrPath | None = None,
    output: StrPath | None = None,
    seed: int = 0,
    ray: str | None = None,
    **options: Unpack[DataOptions],
) -> SplitResult:
    """The split that `fit` would use.

    It is stored, and only grows, if a project is named or already holds DATA.
    """
    target = None if output is None else output_file(output, list(KINDS), "-o", [data])
    source, store = source_of(data, options), Project(project or DEFAULT_PROJECT)
    intake = None
    if project is not None or source is None or store.sources():
        try:
            with store.locked():
                intake = take_in(store, source, settings_with(store.settings(), options), seed)
                store.save(intake.state)
        except UnrelatedDataError:
            if project is not None:
                raise
    stored_in = shown(store.folder) if intake else None
    intake = intake or take_in(None, source, settings_with(Settings(), options), seed)
    dataset = intake.state.dataset
    paths = [shown(path) for path in dataset["path"]]
    result = SplitResult(
        paths,
        dataset["label"],
        dataset["group"],
        dataset["split"],
        part_sizes(dataset),
        class_counts(dataset),
        stored_in,
        intake.findings,
    )
    if target:
        write_table(target, COLUMNS, result)
    return result
