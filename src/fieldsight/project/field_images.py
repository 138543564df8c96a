"""Reviewed pictures as labelled images: all of them for the split, or the random sample to judge on."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fieldsight.dataset.dataset import FROM_REVIEW, SAMPLE, Dataset
from fieldsight.dataset.reading import Surveyed, read_again
from fieldsight.drift.reference import CAMERA
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, about_images, counted
from fieldsight.names import name_key
from fieldsight.paths import absolute, shown
from fieldsight.project.log import draw
from fieldsight.project.reviews import FIELD_FOLDER, Case, Reviews, weighted
from fieldsight.tables.table import column_key

NEWEST_LABELS = 5000


def with_reviewed(
    images: Surveyed, project: Path, columns: Collection[str], cache: Path, limit: float
) -> Surveyed:
    """The images, followed by the reviewed ones that they do not hold already."""
    cases = Reviews(project).labelled()
    if not cases:
        return images
    known = dict(zip(images.dataset["hash"], images.dataset["label"], strict=True))
    contradicted = [
        case.picture.name
        for case in cases
        if case.hash in known and name_key(known[case.hash]) != name_key(case.label or "")
    ]
    findings = about_images(
        "review_contradicts_data",
        "reviewed, but already in the data under another label, which stands",
        contradicted,
        "fieldsight relabel changes it.",
    )
    new = [case for case in cases if case.hash not in known]
    read = read_again(_dataset(new, [*images.dataset.metadata, *columns]), cache, limit)
    dataset = Dataset.joined([images.dataset, read.dataset])
    return Surveyed(
        dataset.with_columns(label=dataset.labels().text()),
        np.concatenate([images.records, read.records]),
        [*images.unreadable, *read.unreadable],
        [*images.findings, *findings],
    )


def random_sample(project: Path, columns: Collection[str], cache: Path | None, limit: float) -> Surveyed:
    """The labelled random sample, thinned until each image stands for equally many decisions.

    Thresholds are order statistics with exact bounds, which hold only for equal weights.
    """
    drawn = Reviews(project).sample(None, NEWEST_LABELS)
    cases, weights, complete = weighted(drawn)
    if not cases or not complete:
        raise FieldsightError(
            f"Only the random sample may calibrate or test, and {len(cases):,} of its "
            f"{counted(len(drawn), 'image')} in {shown(project)} have a label"
            + (", with none among either the automatic or the doubtful decisions" if cases else "")
            + ". Label more on the review page; serve --sample sets how many are drawn."
        )
    kept = [
        case
        for case, chance in zip(cases, weights / weights.max(), strict=True)
        if draw("thinning", 0, case.hash) < chance
    ]
    message = (
        f"This uses {len(kept):,} of the random sample's {counted(len(cases), 'labelled image')}, drawn "
        "by their weights. Images that were picked as doubtful would bias the figures, and are left out."
    )
    read = read_again(_dataset(kept, columns), cache, limit)
    return replace(read, findings=[Finding("random_sample", message)])


def _dataset(cases: Sequence[Case], columns: Collection[str]) -> Dataset:
    """Of the metadata, which any client can send, only the camera and the project's own columns."""
    fields = [{column_key(name): value for name, value in case.metadata.items()} for case in cases]
    metadata = {
        name: [found.get(key) for found in fields]
        for key, name in {column_key(name): name for name in (CAMERA, *columns)}.items()
    }
    return Dataset.of(
        {
            "id": [f"{FIELD_FOLDER}:{case.picture.name}" for case in cases],
            "name": [case.answer["path"] or case.picture.name for case in cases],
            "path": [str(absolute(case.picture)) for case in cases],
            "source": [FROM_REVIEW] * len(cases),
            "label": [case.label for case in cases],
            "stated_split": [None if case.weight is None else SAMPLE for case in cases],
        },
        {name: values for name, values in metadata.items() if any(values)},
    )
