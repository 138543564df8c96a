"""The images that a network trains on, in an order and with changes that follow from the seed alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints, Pixels
from fieldsight.images.augment import FLIPPED_AXES, corrupted, pasted, relit
from fieldsight.images.masks import defect_mask
from fieldsight.images.preprocess import Preprocess
from fieldsight.paths import naming

UNLABELLED = -1
# Each image has a fixed number of changed copies, so that the trunk's output for each can be cached.
COPIES, ROBUST_COPIES = 8, 24
BALANCE = 0.5  # a remedy closes this much of the gap between classes, on a log scale


@dataclass(frozen=True)
class Examples:
    paths: list[str]
    masks: list[str | None]
    labels: Ints
    fitted: Ints  # the rows to learn from
    held_out: Ints
    classes: int
    normal: int | None
    preprocess: Preprocess
    max_megapixels: float
    seed: int = 0
    remedy: str = "none"
    flips: int = 1  # how many of FLIPPED_AXES
    robust: bool = False
    paste: bool = False
    teacher: Floats | None = None  # logits for each row

    @cached_property
    def class_weights(self) -> Floats:
        """What the remedy multiplies each class's share by. They come from the fitted rows alone."""
        labels = self.labels[self.fitted]
        counts = np.maximum(np.bincount(labels[labels != UNLABELLED], minlength=self.classes), 1)
        weights = counts ** -(BALANCE * (self.remedy != "none"))
        return weights * counts.sum() / (weights @ counts)

    @cached_property
    def has_masks(self) -> bool:
        return self.normal is not None and any(
            self.masks[row] for row in self.fitted if self.labels[row] != self.normal
        )

    def batch(self, step: int, size: int) -> list[tuple[int, int]]:
        """Rows, each with the number of its copy. Epochs run into each other, so every batch is full."""
        epochs, places = divmod(np.arange(step * size, (step + 1) * size), len(self.fitted))
        drawn = {epoch: self._epoch(epoch) for epoch in set(epochs.tolist())}
        return [
            tuple(drawn[epoch][place].tolist()) for epoch, place in zip(epochs.tolist(), places, strict=True)
        ]

    def copy(self, row: int, number: int) -> tuple[Pixels, Bools | None]:
        """The pixels and, where it is known, which of them are defective. Copy 0 is the image itself."""
        rng = np.random.default_rng([self.seed, row, number])
        image, mask = self._read(row)
        if number >= COPIES // 2:
            good = self.fitted[self.labels[self.fitted] == self.normal]
            if self.paste and mask is not None and mask.any() and len(good) and rng.random() < 0.75:
                image = pasted(image, mask, self._read(int(rng.choice(good)))[0])
            image = relit(image, rng)
        if number >= COPIES:
            image = corrupted(image, rng)
        axes = FLIPPED_AXES[number % self.flips]
        return np.flip(image, axes), None if mask is None else np.flip(mask, axes)

    def _epoch(self, epoch: int) -> Ints:
        rng, rows = np.random.default_rng([self.seed, epoch]), self.fitted
        if self.remedy == "oversample":
            # Evenly spaced draws give each image its due number of turns, rounded up or down.
            rows = rng.permutation(rows)
            reach = np.where(
                self.labels[rows] == UNLABELLED, 1, self.class_weights[self.labels[rows]]
            ).cumsum()
            rows = rows[np.searchsorted(reach, (np.arange(len(rows)) + rng.random()) * reach[-1] / len(rows))]
        return np.column_stack(
            [rng.permutation(rows), rng.integers(ROBUST_COPIES if self.robust else COPIES, size=len(rows))]
        )

    def _read(self, row: int) -> tuple[Pixels, Bools | None]:
        preprocess, mask_path = self.preprocess, self.masks[row]
        with naming(self.paths[row]):
            picture = preprocess.prepare(self.paths[row], self.max_megapixels)
        if self.has_masks and self.labels[row] == self.normal:
            return picture.pixels, np.zeros(picture.pixels.shape[:2], bool)
        if not (self.has_masks and mask_path):
            return picture.pixels, None
        with naming(mask_path):
            return picture.pixels, defect_mask(
                mask_path, picture.size, preprocess.frame(picture.size), preprocess.width, preprocess.height
            )
