"""A model's outputs beside the truth: all that calibration, policies and evaluation need."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.stats.components import renumbered

Column = TypeVar("Column", bound=NDArray[Any])


@dataclass(frozen=True)
class PixelCounts:
    """Histograms of a detector's map values, (bundles of groups, bins), in place of the pixels themselves."""

    good: Floats
    defective: Floats
    regions: Floats  # each connected defect adds up to 1, whatever its size


@dataclass(frozen=True)
class LabelledPredictions:
    """One row per image. Classes are positions in `classes`; what a model does not give is None."""

    classes: tuple[str, ...]
    truth: Ints
    groups: Ints  # numbered from 0, with no gaps
    ids: pl.Series | None = None
    metadata: Mapping[str, pl.Series] = field(default_factory=dict)
    normal: int | None = None  # the good class
    positive: int | None = None  # of two classes, the one that `score` and the curves speak of

    logits: Floats | None = None  # (rows, classes)
    probabilities: Floats | None = None  # (rows, classes)
    score: Floats | None = None  # higher is more likely `positive`
    novelty: Floats | None = None  # the distance from the training images
    choice: Ints | None = None  # the predicted class
    confidence: Floats | None = None  # the probability of `choice`
    uncertain: Bools | None = None
    review: Bools | None = None  # uncertain or unfamiliar
    kinds: pl.Series | None = None  # the data's own labels, where a detector knows only good and anomalous
    pixels: PixelCounts | None = None  # of all rows together

    def __len__(self) -> int:
        return len(self.truth)

    def ids_of(self, rows: Ints) -> list[str]:
        return [str(row) for row in rows] if self.ids is None else self.ids.gather(rows).to_list()

    def take(self, rows: Ints) -> "LabelledPredictions":
        def taken(values: Column | None) -> Any:
            return None if values is None else values[rows]

        return replace(
            self,
            truth=self.truth[rows],
            groups=renumbered(self.groups[rows]),
            ids=None if self.ids is None else self.ids.gather(rows),
            metadata={name: values.gather(rows) for name, values in self.metadata.items()},
            logits=taken(self.logits),
            probabilities=taken(self.probabilities),
            score=taken(self.score),
            novelty=taken(self.novelty),
            choice=taken(self.choice),
            confidence=taken(self.confidence),
            uncertain=taken(self.uncertain),
            review=taken(self.review),
            kinds=None if self.kinds is None else self.kinds.gather(rows),
            pixels=None,
        )

    def followed_by(self, other: "LabelledPredictions") -> "LabelledPredictions":
        """A model's outputs on two sets of rows that share no group."""

        def both(first: Floats | None, second: Floats | None) -> Floats | None:
            return None if first is None or second is None else np.concatenate([first, second])

        return LabelledPredictions(
            self.classes,
            np.concatenate([self.truth, other.truth]),
            np.concatenate([self.groups, other.groups + self.groups.max(initial=-1) + 1]),
            normal=self.normal,
            positive=self.positive,
            logits=both(self.logits, other.logits),
            score=both(self.score, other.score),
            novelty=both(self.novelty, other.novelty),
        )


def default_positive(class_count: int, normal: int | None) -> int | None:
    """Of two classes, the one that is not good, or else the last."""
    if class_count != 2:
        return None
    return 1 if normal is None else 1 - normal
