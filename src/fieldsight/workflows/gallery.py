"""Pictures that show why a model said what it did, for its reports."""

from dataclasses import replace

import numpy as np

from fieldsight.arrays import Pixels
from fieldsight.dataset.dataset import Dataset
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.results import Evaluation, Record
from fieldsight.images.decode import Picture
from fieldsight.methods.coreset import squared_distances
from fieldsight.methods.patches import PATCHES, STRIDE
from fieldsight.methods.remembered import Remembered, read_remembered
from fieldsight.parallel import map_ordered
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.report.heatmaps import overlay
from fieldsight.report.pages import Gallery
from fieldsight.report.thumbnails import SIDE, data_url, jpeg
from fieldsight.runtime.model import Batch, Model
from fieldsight.runtime.saliency import exposing
from fieldsight.runtime.session import Session

MAPPED_ERRORS, FLAGGED, PATCH_SIDE = 24, 24, 96


def gallery(
    model: Model,
    rows: LabelledPredictions,
    evaluation: Evaluation,
    images: Dataset,
    project_images: Dataset,
    remembered: Remembered | None = None,
) -> Gallery:
    """Heat maps of the most confident errors, and flagged patches beside their nearest good ones."""
    paths = dict(zip(images["id"], images["path"], strict=True))
    flagged: list[int] = []
    if rows.score is not None:
        order = np.argsort(-rows.score, kind="stable")[
            : np.count_nonzero(rows.score >= model.card.policy.rules[0].threshold)
        ]
        # From the oddest to the least odd, since the borderline ones say most about the threshold.
        flagged = order[
            np.unique(np.linspace(0, len(order) - 1, min(FLAGGED, len(order))).astype(int))
        ].tolist()
    ids = [
        *rows.ids_of(np.array(flagged, int)),
        *(error["id"] for error in evaluation.errors[:MAPPED_ERRORS]),
    ]

    def mapped(name: str) -> Batch:
        return model.infer([paths[name]], [model.prepare(paths[name])], maps=True)

    try:
        batches = {
            name: batch
            for name, batch in zip(ids, map_ordered(mapped, ids), strict=True)
            if not batch.problems
        }
    except FieldsightError:  # a backbone with no maps
        return Gallery()
    found = Gallery(
        {paths[name]: data_url(overlay(model, batch, 0, SIDE)) for name, batch in batches.items()}
    )
    if rows.score is None or rows.kinds is None or not flagged:
        return found
    match = Matcher(
        model, remembered or (read_remembered(model.folder) if model.folder else None), project_images
    )
    listed = [
        Record(
            id=name,
            path=paths[name],
            label=rows.kinds[row],
            score=float(rows.score[row]),
            **match(batches[name]),
        )
        for row, name in zip(flagged, ids, strict=False)
        if name in batches
    ]
    return replace(found, flagged=listed)


class Matcher:
    """An image's worst patch, and the nearest one in the bank where the project still has its image."""

    def __init__(self, model: Model, remembered: Remembered | None, project_images: Dataset) -> None:
        self._model, self._remembered = model, remembered
        self._session = Session(exposing(model.graph, [PATCHES[0]]), [PATCHES[0]])
        self._known = {
            content: (name, path)
            for content, name, path in project_images.frame["hash", "id", "path"].iter_rows()
        }

    def __call__(self, batch: Batch) -> dict[str, str | None]:
        picture, cell = batch.inputs[0], int(batch.outputs["map"][0].argmax())
        assert isinstance(picture, Picture)
        found = {"patch": _around(picture.pixels, cell), "nearest": None, "origin": None}
        if self._remembered is None:
            return found
        bank = self._remembered.rows[0]
        row = int(squared_distances(self._session.run(picture.pixels[None])[0][[cell]], bank.points).argmin())
        name, path = self._known.get(self._remembered.hashes[bank.image[row]], (None, None))
        good = self._model.prepare(path) if path else None
        if isinstance(good, Picture):
            found |= {"nearest": _around(good.pixels, int(bank.cell[row])), "origin": name}
        return found


def _around(pixels: Pixels, cell: int) -> str:
    row, column = (STRIDE * place for place in divmod(cell, pixels.shape[1] // STRIDE))
    half = PATCH_SIDE // 2
    padded = np.pad(pixels, ((half, half), (half, half), (0, 0)), constant_values=238)
    return data_url(jpeg(padded[row : row + PATCH_SIDE, column : column + PATCH_SIDE], 88))
