"""Training images as patches, with a bounded number kept for a second reading."""

from collections.abc import Iterator

import numpy as np

from fieldsight.arrays import Floats, Ints, Pixels
from fieldsight.images.preprocess import Preprocess
from fieldsight.methods.job import Job
from fieldsight.methods.patches import PatchNetwork
from fieldsight.parallel import map_ordered
from fieldsight.progress import tracked
from fieldsight.storage import naming

KEPT_BYTES = 70 * 2**20

Described = Iterator[tuple[int, list[Floats]]]  # a row, and its patches in each view


def training_pixels(job: Job, preprocess: Preprocess, row: int) -> Pixels:
    path = job.train.dataset.frame["path"][row]
    with naming(path):
        return preprocess(path, job.max_megapixels)


class Describer:
    def __init__(self, job: Job, preprocess: Preprocess, network: PatchNetwork) -> None:
        self._job, self._preprocess, self._session = job, preprocess, network.session()
        self._kept: dict[int, list[Floats]] = {}

    def __call__(self, row: int) -> list[Floats]:
        views = self._kept.get(row)
        if views is None:
            views = [
                view.astype(np.float16)
                for view in self._session.run(training_pixels(self._job, self._preprocess, row)[None])
            ]
            if len(self._kept) * sum(view.nbytes for view in views) < KEPT_BYTES:
                self._kept[row] = views
        return [view.astype(np.float32) for view in views]

    def each(self, rows: Ints) -> Described:
        listed = rows.tolist()
        return zip(listed, map_ordered(self, tracked(listed, "Describing patches", len(rows))), strict=True)
