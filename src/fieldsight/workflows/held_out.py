"""Choosing the labelled images that may calibrate or judge a model."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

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
from fieldsight.findings import Finding, about_images
from fieldsight.project.intake import corrected
from fieldsight.project.project import Project
from fieldsight.project.seen import grouping_of, was_seen, without_seen
from fieldsight.runtime.card import Card
from fieldsight.storage import shown
from fieldsight.workflows.options import DataOptions, settings_with


def stored_part(project: Project, card: Card, side: str, seen: pl.DataFrame) -> Surveyed:
    """One side of the split that the model was fitted under, less anything in `seen`."""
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
    images = replace(images, findings=findings).keep(~changed & ~leaked)
    require_images(images, f"the {side} split")
    return images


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
    images = read_source(source, project.cache if project.cache.exists() else None, settings.max_megapixels)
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
