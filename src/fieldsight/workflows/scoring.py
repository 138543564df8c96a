"""Running a model over labelled images, ready to be judged."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from fieldsight.arrays import Floats, Ints
from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.reading import (
    Surveyed,
    read_again,
)
from fieldsight.decision.score_policy import DEFECT
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.results import Evaluation, Record
from fieldsight.findings import Finding, about_images, some_of
from fieldsight.images.formats import MAX_MEGAPIXELS
from fieldsight.names import NORMAL_NAMES
from fieldsight.paths import StrPath, file_versions, joined, located, shown
from fieldsight.predictions.labelled import LabelledPredictions, default_positive
from fieldsight.progress import tracked
from fieldsight.runtime.card import Card
from fieldsight.runtime.model import Batch, Model
from fieldsight.stats.components import renumbered
from fieldsight.tables.categories import MISSING, positions
from fieldsight.tables.table import find_column
from fieldsight.workflows.outlines import Outlines

SLICE_FROM = 40  # fewer images leave nothing to say about quarters of them


def score(
    model: Model,
    images: Surveyed,
    slices: Sequence[str],
    max_megapixels: float,
    watch: Callable[[Batch], None] | None = None,
) -> tuple[LabelledPredictions, list[Finding]]:
    """The shipped graph's outputs. `watch` sees each batch.

    Labels that a classifier does not know become classes that it never predicts.
    """
    dataset, card = images.dataset, model.card
    unknown = [] if card.is_detector else _unknown_classes(dataset, card)
    outlines = None
    if card.is_detector:
        outlines = Outlines(
            dataset,
            _truth(card, card.classes, dataset.frame) == DEFECT,
            renumbered(dataset.groups),
            card.preprocess,
        )
    outputs, done = [], 0
    for batch in model.run(tracked(dataset["path"], "Scoring", len(dataset)), max_megapixels):
        for place, picture in enumerate(batch.inputs):
            if isinstance(picture, str):
                raise FieldsightError(f"{shown(str(batch.sources[place]))}: {picture}.")
            if outlines:
                outlines.add(done + place, batch.outputs["map"][place], picture.size)
        done += len(batch.inputs)
        outputs.append((batch.outputs["score" if card.is_detector else "logits"], batch.outputs["novelty"]))
        if watch:
            watch(batch)
    values, novelty = (np.concatenate(parts) for parts in zip(*outputs, strict=True))
    if not np.isfinite(values).all():
        raise FieldsightError(
            f"{model.id} gives a score that is not finite. Fit it again, or try another --backbone."
        )
    rows = labelled(card, (*card.classes, *unknown), dataset.frame, values, novelty)
    metadata = dict(dataset.metadata_column(name, "--slice") for name in slices) | _pixel_slices(images)
    rows = replace(rows, ids=dataset.frame["id"], metadata=metadata)
    if outlines:
        return replace(rows, pixels=outlines.counts), outlines.findings
    what = f"of a class that the model never learned ({some_of(unknown)}), each counted as an error"
    return rows, about_images("unknown_class", what, dataset.ids(rows.truth >= len(card.classes)))


def labelled(
    card: Card, classes: tuple[str, ...], frame: pl.DataFrame, outputs: Floats, novelty: Floats
) -> LabelledPredictions:
    """`frame` has each row's label and group, and `outputs` are logits or a detector's scores."""
    normal = None if card.normal is None else card.classes.index(card.normal)
    rows = LabelledPredictions(
        classes,
        _truth(card, classes, frame),
        renumbered(frame["group"].to_numpy()),
        normal=normal,
        positive=default_positive(len(classes), normal),
        novelty=novelty,
    )
    if card.is_detector:
        return replace(rows, score=outputs.astype(float), kinds=frame["label"])
    unlearned = ((0, 0), (0, len(classes) - len(card.classes)))
    return replace(rows, logits=np.pad(outputs.astype(float), unlearned, constant_values=-np.inf))


def _truth(card: Card, classes: Sequence[str], frame: pl.DataFrame) -> Ints:
    if card.is_detector:  # whatever is not good is anomalous
        return (np.array(positions(frame["label"], (card.classes[0], *NORMAL_NAMES))) == MISSING).astype(
            np.int64
        )
    return np.array(positions(frame["label"], classes), np.int64)


def _unknown_classes(dataset: Dataset, card: Card) -> list[str]:
    names = dataset.labels().names
    unknown = [name for name, at in zip(names, positions(names, card.classes), strict=True) if at == MISSING]
    if len(unknown) == len(names):
        raise FieldsightError(
            f"None of the labels {some_of(unknown, 8)} is a class of {card.id}, which knows "
            f"{some_of(card.classes, 8)}. Name the folders or labels after its classes."
        )
    return unknown


def with_paths(evaluation: Evaluation, images: Dataset) -> Evaluation:
    """Each error with a path that opens from the working directory."""
    paths = dict(zip(images["id"], images["path"], strict=True))
    return replace(
        evaluation, errors=[Record(error, path=shown(paths[error["id"]])) for error in evaluation.errors]
    )


def slices_for(card: Card, dataset: Dataset, asked: Sequence[str]) -> list[str]:
    """Those asked for now, and those from the fit that this data has."""
    return [*asked, *(name for name in card.training.slices if find_column(name, dataset.metadata))]


def with_pictures(
    rows: LabelledPredictions, paths: pl.Series, start: StrPath
) -> tuple[LabelledPredictions, Dataset | None]:
    """Another model's predictions with slices from the pixels, where its images are at hand."""
    typed = paths.fill_null("").str.replace_all("\\", "/", literal=True).to_list()
    # Our own output gives paths from the working directory.
    version = file_versions()
    folder = next(
        (folder for folder in map(located, (start, ".")) if version(joined(folder, typed[0]))), None
    )
    if folder is None:
        return rows, None
    listed = Dataset.of({"id": rows.ids, "path": [joined(folder, path) for path in typed]}, {})
    images = read_again(listed, None, MAX_MEGAPIXELS)
    measured = {name: values for name, values in _pixel_slices(images).items() if name not in rows.metadata}
    readable = pl.Series(images.dataset["id"], dtype=pl.String)
    spread = {
        name: listed.frame["id"].replace_strict(readable, values, default=None)
        for name, values in measured.items()
    }
    return replace(rows, metadata={**rows.metadata, **spread}), images.dataset


def _pixel_slices(images: Surveyed) -> dict[str, pl.Series]:
    if len(images.dataset) < SLICE_FROM:
        return {}
    records = images.records
    measured = {
        "brightness": records["brightness"],
        "sharpness": records["sharpness"],
        "megapixels": records["size"].prod(axis=1) / 1e6,
    }
    return {
        name: pl.Series(name, values.astype(float).round(4))
        for name, values in measured.items()
        if np.ptp(values) > 1e-3 and not find_column(name, images.dataset.metadata)
    }
