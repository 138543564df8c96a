"""DATA, as a user gives it, to readable and labelled images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldsight.arrays import Bools
from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.layouts import label_by_folders, list_table
from fieldsight.dataset.masks import find_masks
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, counted, some_of
from fieldsight.images.formats import image_files
from fieldsight.images.survey import Survey, survey
from fieldsight.names import name_key
from fieldsight.paths import exists, is_folder, printable, shown
from fieldsight.tables.categories import MISSING, positions

DEFECT_NAMES = ("defect", "defects", "defective", "bad", "ng", "nok", "anomaly", "anomalies", "anomalous")


@dataclass(frozen=True)
class Source:
    """One DATA, with the options that it takes to read it."""

    location: str  # as `paths.located` gives it
    root: str | None = None
    column: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return Path(self.location).name


@dataclass(frozen=True)
class Unreadable:
    path: str
    reason: str


@dataclass(frozen=True)
class Surveyed:
    """Readable images with their survey records, row for row."""

    dataset: Dataset
    records: NDArray[Any]
    unreadable: list[Unreadable] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def keep(self, rows: Bools) -> "Surveyed":
        return (
            self
            if rows.all()
            else Surveyed(self.dataset.take(rows), self.records[rows], self.unreadable, self.findings)
        )

    def forget_signatures(self) -> None:
        """They serve only to find groups, and are most of what an image costs in memory."""
        self.records["signature"] = b""

    def all_findings(self) -> list[Finding]:
        if not self.unreadable:
            return self.findings
        named = some_of(f"{file.path} ({file.reason})" for file in self.unreadable)
        message = f"{counted(len(self.unreadable), 'unreadable image')} left out: {named}."
        return [Finding("unreadable", message, tuple(file.path for file in self.unreadable)), *self.findings]


def read_source(source: Source, cache: Path | None, max_megapixels: float) -> Surveyed:
    if is_folder(source.location):
        return _read_folder(source.location, cache, max_megapixels)
    if not exists(source.location):
        raise FieldsightError(f"There is no folder or table {shown(source.location)}. Check the path.")
    listed, findings = list_table(shown(source.location), source.root, source.column)
    return _readable(listed, survey(listed["path"], cache, max_megapixels), findings)


def read_again(dataset: Dataset, cache: Path | None, max_megapixels: float) -> Surveyed:
    """Stored rows as their files are now."""
    return _readable(dataset, survey(dataset["path"], cache, max_megapixels), [])


def combine(parts: Sequence[Surveyed], sources: Sequence[Source]) -> Surveyed:
    """All sources as one set, with one spelling for each label. A file that two of them list counts once."""
    datasets, prefixes = list[Dataset](), set[str]()
    for number, (part, source) in enumerate(zip(parts, sources, strict=True)):
        prefix = f"{source.name}/" if number else ""
        if prefix in prefixes or any(d.frame["id"].str.starts_with(prefix).any() for d in datasets):
            prefix = f"{source.name}~{number}/"
        prefixes.add(prefix)
        datasets.append(
            part.dataset.with_columns(
                id=prefix + part.dataset.frame["name"], source=[number] * len(part.dataset)
            )
        )
    dataset = Dataset.joined(datasets)
    labels = dataset.labels()
    whole = Surveyed(
        dataset.with_columns(label=labels.text()),
        parts[0].records if len(parts) == 1 else np.concatenate([part.records for part in parts]),
        [file for part in parts for file in part.unreadable],
        [*(finding for part in parts for finding in part.findings), *labels.findings()],
    )
    return whole.keep(dataset.frame["path"].is_first_distinct().to_numpy())


def _read_folder(folder: str, cache: Path | None, max_megapixels: float) -> Surveyed:
    found = list(image_files(folder))
    if not found:
        raise FieldsightError(
            f"There are no images under {shown(folder)}. Give a folder with a subfolder per class."
        )
    paths = [path for path in found if printable(path) == path]
    misnamed = [
        Unreadable(shown(p), "its name is not UTF-8 text; rename it") for p in found if printable(p) != p
    ]
    names = [path[len(folder) :].replace(os.sep, "/").lstrip("/") for path in paths]
    surveyed = survey(paths, cache, max_megapixels)
    masks = find_masks(names, surveyed.records["flatness"])
    mask_of = {image: paths[mask] for mask, image in masks.items()}
    rows = np.setdiff1d(np.arange(len(paths)), list(masks))
    files = Dataset.of(
        {"id": names, "name": names, "path": paths, "mask": [mask_of.get(r) for r in range(len(paths))]}, {}
    )
    images, findings = label_by_folders(Path(folder).name, files.take(rows))
    if masks:
        message = (
            f"{counted(len(masks), 'file')} taken as masks, not images: "
            f"{some_of(names[mask] for mask in masks)}."
        )
        findings.append(Finding("masks", message))
    problems = {place: surveyed.problems[row] for place, row in enumerate(rows) if row in surveyed.problems}
    read = _readable(images, Survey(surveyed.records[rows], problems), findings)
    read.unreadable.extend(misnamed)
    return read.keep(read.dataset.frame["label"].is_not_null().to_numpy())


def _readable(listed: Dataset, surveyed: Survey, findings: list[Finding]) -> Surveyed:
    paths = listed["path"]
    unreadable = [Unreadable(shown(paths[row]), reason) for row, reason in surveyed.problems.items()]
    hashes = pl.Series(surveyed.records["hash"].astype("U32"), dtype=pl.String)
    return Surveyed(listed.with_columns(hash=hashes), surveyed.records, unreadable, findings).keep(
        surveyed.readable
    )


def among_classes(images: Surveyed, source: Source, classes: Sequence[str], normal: str | None) -> Surveyed:
    """Beside known classes, a flat folder holds the class or defects of its name, or else good parts."""
    if not is_folder(source.location) or any("/" in name for name in images.dataset["name"]):
        return images
    at = positions([source.name], classes)[0]
    is_defects = name_key(source.name) in DEFECT_NAMES
    label = classes[at] if at != MISSING else source.name if is_defects else normal
    if label is None:
        raise FieldsightError(
            f"{shown(source.location)} has no class folders, and there is no good class to take it for. "
            f"Move its images into a subfolder named after their class: {some_of(classes, 8)}."
        )
    finding = Finding(
        "flat_folder", f'{shown(source.location)} has no class folders, so all of it is taken as "{label}".'
    )
    return replace(
        images,
        dataset=images.dataset.with_columns(label=[label] * len(images.dataset)),
        findings=[*images.findings, finding],
    )


def require_images(images: Surveyed, where: str) -> None:
    if not len(images.dataset):
        causes = " ".join(finding.message for finding in images.all_findings())
        raise FieldsightError(f"No usable image in {where}. {causes}".strip())
