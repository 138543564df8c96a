"""What normal looks like: observations of the held-out images on which a model was calibrated."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fieldsight.arrays import Bools, Ints
from fieldsight.drift.observations import Observations, is_usable, squared_distances
from fieldsight.names import name_key
from fieldsight.runtime.card import Card
from fieldsight.runtime.folder import parsing, read_stored

if TYPE_CHECKING:
    from fieldsight.dataset.dataset import Dataset
    from fieldsight.predictions.labelled import LabelledPredictions

REFERENCE_FILE = "reference.npz"
CAMERA = "camera"
MOST_IMAGES = 2000
# Frames are twins when they are this much closer, squared, than the closest 2% of unrelated images.
TWIN_FACTOR, TWIN_QUANTILE = 0.5, 0.02


@dataclass(frozen=True)
class Reference:
    observations: Observations
    groups: Ints
    cameras: NDArray[Any]  # of text; empty where the data names none

    @classmethod
    def of(cls, observations: Observations, images: "Dataset") -> "Reference":
        named = [values for name, values in images.metadata.items() if name_key(name) == CAMERA]
        cameras = named[0].fill_null("").to_list() if named else [""] * len(images)
        whole = cls(observations, images.groups, np.array([name_key(camera) for camera in cameras], str))
        usable = np.flatnonzero(is_usable(observations))
        return whole.take(usable[:: 1 + len(usable) // MOST_IMAGES])

    @classmethod
    def read(cls, file: Path) -> "Reference":
        with parsing(file), np.load(io.BytesIO(read_stored(file))) as stored:
            return cls(stored["observations"], stored["groups"], stored["cameras"])

    def write(self, file: Path) -> None:
        np.savez(file, observations=self.observations, groups=self.groups, cameras=self.cameras)

    def under(self, card: Card) -> "Reference":
        """With this card's decisions. A detector can get a new threshold and keep its reference."""
        if not card.is_detector:
            return self
        found, policy = self.observations.copy(), card.policy
        score = found["score"].astype(float)
        probabilities = card.calibrator.of_scores(score)
        found["predicted"] = choice = policy.choose(probabilities, score, 1)
        confidence = None if probabilities is None else probabilities[np.arange(len(choice)), choice]
        found["confidence"] = np.nan if confidence is None else confidence
        found["review"] = policy.is_unfamiliar(found["novelty"]) | policy.doubts(confidence, score)
        return replace(self, observations=found)

    def take(self, rows: Ints | Bools) -> "Reference":
        return Reference(self.observations[rows], self.groups[rows], self.cameras[rows])

    @cached_property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    def twins(self, found: Observations) -> Bools:
        """Which pairs show one scene, as frames of a video or of a stopped line do."""
        return (squared_distances(found) <= self._twin_distance) | np.eye(len(found), dtype=bool)

    @cached_property
    def _twin_distance(self) -> float:
        some = self.take(np.arange(0, len(self.groups), 1 + len(self.groups) // 500))
        unrelated = squared_distances(some.observations)[some.groups[:, None] != some.groups]
        return TWIN_FACTOR * float(np.quantile(unrelated, TWIN_QUANTILE)) if len(unrelated) else 0.0


def write_reference(
    model_folder: Path, observed: Sequence[Observations], decided: "LabelledPredictions", images: "Dataset"
) -> None:
    """Store what `observe` found in each batch of the held-out images, with the policy's decisions."""
    found = np.concatenate(observed)
    found["predicted"] = decided.choice
    found["review"] = False if decided.review is None else decided.review
    found["confidence"] = np.nan if decided.confidence is None else decided.confidence
    found["score"] = np.nan if decided.score is None else decided.score
    Reference.of(found, images).write(model_folder / REFERENCE_FILE)
