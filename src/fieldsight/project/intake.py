"""Reading a project's data again, with whatever is new, and growing its split. Nothing is stored here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from fieldsight.dataset.adequacy import check_split, group_findings
from fieldsight.dataset.dataset import TEST, Dataset
from fieldsight.dataset.group_hints import suggest_groups
from fieldsight.dataset.grouping import Keys, Ties, find_ties, stated_keys
from fieldsight.dataset.reading import Source, Surveyed, among_classes, combine, read_source, require_images
from fieldsight.dataset.splitting import split_dataset
from fieldsight.errors import FieldsightError, check_seed
from fieldsight.findings import Finding, counted
from fieldsight.names import default_normal, name_key
from fieldsight.paths import exists, shown
from fieldsight.project.field_images import with_reviewed
from fieldsight.project.project import Project
from fieldsight.project.records import FRESH_TEST, NEW_SPLIT, DataState, Event, LabelChange, Settings, now
from fieldsight.project.reviews import project_of_field

RELATED_SHARE = 0.5


class UnrelatedDataError(FieldsightError):
    """DATA that shares too little with the project to be the same DATA."""


@dataclass(frozen=True)
class Intake:
    state: DataState
    images: Surveyed  # its dataset is the state's
    ties: Ties
    keys: Keys
    findings: list[Finding]


@dataclass(frozen=True)
class Gathered:
    sources: list[Source]
    position: int | None  # of the DATA that was given
    images: Surveyed
    before: Dataset


def gather(
    project: Project | None,
    data: Source | None,
    settings: Settings,
    *,
    add: bool = False,
    corrections: Sequence[LabelChange] = (),
    cache: Path | None = None,
) -> Gathered:
    """All of a project's images as they are now.

    `data` is one of its sources, or with `add` a further one. `cache` serves where there is no project.
    """
    cache = project.cache if project else cache
    before = project.dataset() if project else Dataset.of({"path": []}, {})
    sources, parts = project.sources() if project else [], dict[int, Surveyed]()
    position = None
    if data is not None and (owner := project_of_field(data.location)):
        if project is None or owner != project.folder.resolve():
            raise FieldsightError(
                f"{shown(data.location)} holds the kept pictures of another project, which has their labels. "
                f"Pass --project {shown(owner)}."
            )
        data = None  # the reviews come in below, whatever is given
    if data is not None:
        known = next((source for source in sources if source.location == data.location), None)
        data = (
            replace(data, root=data.root or known.root, column=data.column or known.column) if known else data
        )
        read = read_source(data, cache, settings.max_megapixels)
        require_images(read, shown(data.location))
        position = _position(data, read.dataset, sources, before, add=add)
        sources[position : position + 1], parts[position] = [data], read
    elif project:
        project.require_dataset()
    every = [
        parts.get(number) or _read_stored(source, cache, settings) for number, source in enumerate(sources)
    ]
    classes = every[0].dataset.labels().names
    normal = settings.normal or default_normal(classes)
    every[1:] = [
        among_classes(part, source, classes, normal)
        for part, source in zip(every[1:], sources[1:], strict=True)
    ]
    images = combine(every, sources)
    if project:
        images = with_reviewed(
            images, project.folder, settings.grouping.columns, project.cache, settings.max_megapixels
        )
    history = [*(project.label_changes() if project else ()), *corrections]
    return Gathered(sources, position, replace(images, dataset=corrected(images.dataset, history)), before)


def take_in(
    project: Project | None,
    data: Source | None,
    settings: Settings,
    seed: int,
    *,
    add: bool = False,
    fresh_test: bool = False,
    corrections: Sequence[LabelChange] = (),
) -> Intake:
    """Read the data as `gather` does, and place every image."""
    check_seed(seed)
    gathered = gather(project, data, settings, add=add, corrections=corrections)
    images, dataset, sources, position = (
        gathered.images,
        gathered.images.dataset,
        gathered.sources,
        gathered.position,
    )
    require_images(images, "the data")
    cache = project.cache if project else None
    keys, findings = stated_keys(dataset, settings.grouping)
    ties = find_ties(images.records, keys, infer=settings.grouping.infer, cache=cache)
    stored = project.placements(settings.split_number) if project else {}
    if fresh_test and position is None:
        raise FieldsightError("Reviewed images cannot be sealed. fieldsight test takes their folder as DATA.")
    fresh = (dataset.frame["source"] == position).to_numpy() if fresh_test else None
    split = split_dataset(dataset, ties, keys, stored, seed, fresh)
    if fresh_test and not split.dataset.is_in(TEST).any():
        raise FieldsightError(
            "No image can be sealed: each is already in the project, or tied to one that is. Nothing was "
            "added."
        )
    findings += [*split.findings, *check_split(split.dataset, ties, settings.grouping)]
    findings += [*group_findings(dataset, ties), *suggest_groups(dataset, ties)]

    events = [Event(now(), FRESH_TEST, counted(len(split.dataset.part(TEST)), "image"))] if fresh_test else []
    if split.restarted:
        settings = replace(settings, split_number=settings.split_number + 1)
        cause = (
            f"The groups ({settings.grouping.describe() or 'none stated'}) or the supplied split cut across "
            "the stored one"
        )
        events.append(Event(now(), NEW_SPLIT, cause))
        findings.insert(
            0,
            Finding(
                "new_split", f"{cause}, so split {settings.split_number} starts. Earlier models keep theirs."
            ),
        )
    changes, news = _changes(gathered.before, dataset, {change.hash for change in corrections})
    state = DataState(sources, settings, split.dataset, split.placements, [*corrections, *changes], events)
    return Intake(
        state, replace(images, dataset=split.dataset), ties, keys, [*news, *images.all_findings(), *findings]
    )


def corrected(dataset: Dataset, history: Sequence[LabelChange]) -> Dataset:
    """Apply `relabel`'s corrections, each for as long as the data still gives a label that was corrected."""
    standing: dict[str, tuple[set[str], str]] = {}
    for change in history:
        if change.origin == "data":
            standing.pop(change.hash, None)
        else:
            replaced = standing.get(change.hash, (set(), ""))[0] | {name_key(change.old)}
            standing[change.hash] = (replaced, change.new)
    if not standing:
        return dataset
    labels = [
        standing[content][1] if content in standing and name_key(label) in standing[content][0] else label
        for content, label in zip(dataset["hash"], dataset["label"], strict=True)
    ]
    relabelled = dataset.with_columns(label=labels)
    return relabelled.with_columns(label=relabelled.labels().text())


def _read_stored(source: Source, cache: Path | None, settings: Settings) -> Surveyed:
    if not exists(source.location):
        raise FieldsightError(
            f"The project's data is no longer at {shown(source.location)}. Put it back, or run fit with its "
            "new place."
        )
    return read_source(source, cache, settings.max_megapixels)


def _position(data: Source, read: Dataset, sources: Sequence[Source], before: Dataset, *, add: bool) -> int:
    """Which source DATA is: the one at its place, else one with much the same images, else a new one."""
    hashes = set(read["hash"])
    for position, source in enumerate(sources):
        if source.location == data.location:
            return position
    for position, source in enumerate(sources):
        stored = set(before.frame.filter(pl.col("source") == position)["hash"])
        related = len(stored & hashes) >= RELATED_SHARE * max(1, min(len(stored), len(hashes)))
        if related and not (add and exists(source.location)):
            return position
    if add or not sources:
        return len(sources)
    raise UnrelatedDataError(
        f"{shown(data.location)} is not the data of this project, which is {shown(sources[0].location)}. "
        "Pass --project DIR to start another project, or bring these images in with fieldsight add."
    )


def _changes(
    before: Dataset, after: Dataset, corrected_now: set[str]
) -> tuple[list[LabelChange], list[Finding]]:
    if not len(before):
        return [], []
    old, new = _labels_by_hash(before), _labels_by_hash(after)
    ids, time = dict(zip(after["hash"], after["id"], strict=True)), now()
    changes = [
        LabelChange(time, ids[content], content, min(old[content]), min(labels), "data")
        for content, labels in new.items()
        if content in old
        and content not in corrected_now
        and set(map(name_key, labels)) != set(map(name_key, old[content]))
    ]
    counts = {
        "added": int(np.count_nonzero([content not in old for content in after["hash"]])),
        "deleted": int(np.count_nonzero([content not in new for content in before["hash"]])),
        "relabelled": len(changes),
    }
    said = ", ".join(f"{counted(count, 'image')} {what}" for what, count in counts.items() if count)
    return changes, [
        Finding("data_changed", f"Since the project last read its data: {said}.")
    ] if said else []


def _labels_by_hash(dataset: Dataset) -> Mapping[str, list[str]]:
    return dict(dataset.frame.group_by("hash").agg("label").iter_rows())
