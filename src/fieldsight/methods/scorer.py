"""A detector's memory while it is being fitted, which scores each training image without its own group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.images.preprocess import Preprocess
from fieldsight.methods.autoencoder import Autoencoder
from fieldsight.methods.bank import Bank
from fieldsight.methods.canvas import Canvas
from fieldsight.methods.coreset import Coreset, Patches
from fieldsight.methods.describer import Describer, training_pixels
from fieldsight.methods.detector_graph import Memory, image_score
from fieldsight.methods.job import Job
from fieldsight.methods.juries import Juries
from fieldsight.methods.patches import SHRINKS, fit_axes
from fieldsight.parallel import map_ordered


@dataclass(frozen=True)
class Setting:
    job: Job
    method: str
    canvas: Canvas

    @property
    def preprocess(self) -> Preprocess:
        return replace(self.job.preprocess(self.canvas.width, self.canvas.height), keep_aspect=True)

    def axes_from(self, rows: Ints) -> tuple[Floats, ...]:
        read = partial(training_pixels, self.preprocess, self.job.max_megapixels)
        images = map_ordered(read, self.job.train.dataset.take(rows)["path"])
        return fit_axes(self.canvas.network(), list(images), self.job.seed)


class Scorer:
    """It learns these rows, beside the bank's rows that it may `start` with."""

    def __init__(
        self, setting: Setting, axes: tuple[Floats, ...], rows: Ints, start: Sequence[Patches] = ()
    ) -> None:
        job, self._setting = setting.job, setting
        self._groups = job.train.dataset.groups
        self.network = replace(setting.canvas.network(), axes=axes)
        self.describe = Describer(job, setting.preprocess, self.network)
        self.by_view = np.full((len(self._groups), len(SHRINKS)), np.nan)  # of each image, once it is scored
        self.embeddings = np.zeros((len(self._groups), axes[0].shape[1]), np.float32)
        self.memories: Sequence[Memory]
        if setting.method == "autoencoder":
            self.memories = Autoencoder.for_each_view(
                self.describe.each(rows), len(rows), self._groups, job.seed
            )
        else:
            self.memories = self._banks(start, rows)

    @property
    def bank_rows(self) -> list[Patches]:
        return [memory.rows for memory in self.memories if isinstance(memory, Bank)]

    def score(self, rows: Ints, juries: Juries | None = None) -> None:
        def score_one(described: tuple[int, list[Floats]]) -> None:
            row, views = described
            own = np.flatnonzero(self._groups == self._groups[row])
            self.by_view[row] = [
                image_score(memory.scores(view, own))
                for memory, view in zip(self.memories, views, strict=True)
            ]
            self.embeddings[row] = views[0].mean(axis=0)
            if juries:
                juries.hear(row, views, own)

        list(map_ordered(score_one, self.describe.each(rows, "Scoring each image without its group")))

    def forget(self, images: Ints, others: Ints) -> None:
        """A bank's row may be all that stands for something common, so the other images fill the gaps."""
        if self.bank_rows:
            self.memories = self._banks(
                [rows[~np.isin(rows.image, images)] for rows in self.bank_rows], others
            )
        else:
            self.memories = [
                memory.without(images) for memory in self.memories if isinstance(memory, Autoencoder)
            ]

    def _banks(self, start: Sequence[Patches], rows: Ints) -> list[Bank]:
        coresets = [Coreset(self._setting.canvas.rows(shrink), self._setting.job.seed) for shrink in SHRINKS]
        for coreset, patches in zip(coresets, start, strict=False):
            coreset.add(patches)
        for row, views in self.describe.each(rows):
            for coreset, view in zip(coresets, views, strict=True):
                coreset.add(Patches.of(row, view))
        return [Bank.of(coreset.result()) for coreset in coresets]
