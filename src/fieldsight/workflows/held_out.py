"""Choosing the labelled images that may calibrate or judge a model."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from fieldsight.dataset.dataset import TRAIN, VALIDATION, Dataset
from fieldsight.dataset.grouping import Grouping, stated_keys
from fieldsight.dataset.reading import (
    Source,
    Surveyed,
    among_classes,
    read_again,
    read_source,
    require_images,
)
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, about_images, counted
from fieldsight.paths import located, shown
from fieldsight.project.field_images import random_sample
from fieldsight.project.intake import corrected
from fieldsight.project.project import Project
from fieldsight.project.reviews import FIELD_FOLDER, Reviews, project_of_field
from fieldsight.project.seen import grouping_of, read_seen, was_seen, without_seen
from fieldsight.runtime.card import Card
from fieldsight.workflows.options import DataOptions, settings_with


def stored_part(project: Project, card: Card, side: str, seen: pl.DataFrame) -> Surveyed:
    """One side of the split that the model was fitted under, less anything in `seen`.

    The side `field` is the reviewed random sample.
    """
    if side == FIELD_FOLDER:
        return fresh_data(project, card, Source(located(project.folder / FIELD_FOLDER)), {}, seen)
    dataset = project.require_dataset()
    settings, entry = project.settings(), project.entry(card.id)
    findings = []
    if entry is None or entry.split_number == settings.split_number:
        dataset = dataset.part(side)
    else:
        placed = {
            h for h, placement in project.placements(entry.split_number).items() if placement.side == side
        }
        dataset = dataset.take(dataset.frame["hash"].is_in(list(placed)).to_numpy())
        message = (
            f"{card.id} keeps split {entry.split_number}, which the project has since replaced. If the newer "
            "groups are right, its figures are too high."
        )
        findings.append(Finding("earlier_split", message))
    images = read_again(dataset, project.cache, settings.max_megapixels)
    if len(dataset) and len(images.unreadable) == len(dataset):
        raise FieldsightError(
            f"None of the project's {side} images can be read, such as {images.unreadable[0].path}: "
            f"{images.unreadable[0].reason}. If they have moved, run fit with their new place."
        )
    then = dict(zip(dataset["id"], dataset["hash"], strict=True))
    changed = np.array(
        [then[name] != now for name, now in zip(images.dataset["id"], images.dataset["hash"], strict=True)],
        bool,
    )
    leaked = (
        was_seen(images, stated_keys(images.dataset, grouping_of(card), strict=False)[0], seen) & ~changed
    )
    findings += about_images(
        "changed_files", "left out, as each has changed since fit read it", images.dataset.ids(changed)
    )
    findings += about_images(
        "already_seen", "left out, as the model has seen each or its group", images.dataset.ids(leaked)
    )
    if side == VALIDATION and (
        sampled := sum(c.weight is not None for c in Reviews(project.folder).labelled())
    ):
        folder = shown(project.folder / FIELD_FOLDER)
        message = (
            f"The field's random sample has {counted(sampled, 'labelled image')}, which this does not use. "
            f"To use them, give {folder} to recalibrate or test, or --split field to compare."
        )
        findings.append(Finding("field_sample_unused", message))
    images = replace(images, findings=findings).keep(~changed & ~leaked)
    require_images(images, f"the {side} split")
    return images


def calibration_images(project: Path, model: Path, card: Card) -> tuple[Dataset, float]:
    """The images that a model was calibrated on, as far as its project has them, and the pixel limit."""
    store, seen = Project(project), read_seen(model)
    entry, limit = store.entry(card.id), store.settings().max_megapixels
    dataset = store.dataset()
    if entry and entry.calibration_source:
        dataset = fresh_data(store, card, entry.calibration_source, {}, seen.filter(role=TRAIN)).dataset
    held_out = seen.filter(role=VALIDATION)["hash"].implode()
    images = read_again(dataset.take(dataset.frame["hash"].is_in(held_out).to_numpy()), None, limit).dataset
    if not len(images):
        raise FieldsightError(
            f"{card.id} has no summary of its validation images, and they are not in {project}. Pass the "
            "--project that it was fitted in, or run fieldsight recalibrate DATA."
        )
    return images, limit


def fresh_data(
    project: Project,
    card: Card,
    source: Source,
    options: DataOptions,
    seen: pl.DataFrame,
    sealed: Collection[str] = (),
) -> Surveyed:
    """DATA, less what the model has seen and what is sealed."""
    settings = settings_with(replace(project.settings(), grouping=grouping_of(card)), options)
    cache = project.cache if project.cache.exists() else None
    if owner := project_of_field(source.location):
        columns = (*settings.grouping.columns, *card.training.group_columns, *card.training.slices)
        images = random_sample(owner, columns, cache, settings.max_megapixels)
    else:
        images = read_source(source, cache, settings.max_megapixels)
        require_images(images, shown(source.location))
        images = among_classes(images, source, card.classes, card.normal)
    labels = images.dataset.labels()
    dataset = corrected(images.dataset.with_columns(label=labels.text()), project.label_changes())
    asked = settings.grouping
    if asked.describe() != grouping_of(card).describe():
        stated_keys(dataset, asked)  # a column that the user names must exist
    grouping = Grouping(
        (*asked.columns, *card.training.group_columns),
        asked.pattern or card.training.group_pattern,
        asked.infer,
    )
    images = without_seen(
        project,
        replace(images, dataset=dataset, findings=[*images.findings, *labels.findings()]),
        grouping,
        seen,
        sealed,
    )
    require_images(images, f"{shown(source.location)} that is new to {card.id}")
    return images
