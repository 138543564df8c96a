"""Decisions in the order in which they were made."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.drift.observations import Observations


@dataclass(frozen=True)
class Stream:
    numbers: Ints  # in the log, or among the files that were given
    times: Floats  # seconds since 1970; NaN for files
    cameras: NDArray[Any]
    observations: Observations

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Ints | Bools | slice) -> "Stream":
        return Stream(self.numbers[rows], self.times[rows], self.cameras[rows], self.observations[rows])
