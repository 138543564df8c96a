"""Training images as patches, with a bounded number kept for a second reading."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fieldsight.arrays import Floats, Ints, Pixels
from fieldsight.images.files import map_files
from fieldsight.images.preprocess import Preprocess
from fieldsight.methods.job import Job
from fieldsight.methods.patches import PatchNetwork
from fieldsight.parallel import Known
from fieldsight.paths import StrPath, naming
from fieldsight.progress import tracked
from fieldsight.runtime.session import Session

KEPT_BYTES = 70 * 2**20

Described = Iterator[tuple[int, list[Floats]]]  # a row, and its patches in each view


def training_pixels(preprocess: Preprocess, max_megapixels: float, path: StrPath) -> Pixels:
    with naming(path):
        return preprocess(path, max_megapixels)


class Describer:
    def __init__(self, job: Job, preprocess: Preprocess, network: PatchNetwork) -> None:
        self._paths = job.train.dataset["path"]
        self._describe = partial(_patches, network.session(), preprocess, job.max_megapixels)
        self._kept: dict[int, list[Floats]] = {}

    def each(self, rows: Ints, task: str = "Describing patches") -> Described:
        listed = rows.tolist()
        files = (Known(self._kept[row]) if row in self._kept else [self._paths[row]] for row in listed)
        for row, views in zip(
            tracked(listed, task, len(rows)), map_files(self._describe, files), strict=True
        ):
            if len(self._kept) * sum(view.nbytes for view in views) < KEPT_BYTES:
                self._kept[row] = views
            yield row, [view.astype(np.float32) for view in views]


def _patches(
    session: Session, preprocess: Preprocess, max_megapixels: float, files: list[StrPath]
) -> list[Floats]:
    pixels = training_pixels(preprocess, max_megapixels, *files)
    return [view.astype(np.float16) for view in session.run(pixels[None])]
