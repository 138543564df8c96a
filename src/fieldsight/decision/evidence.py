"""The labelled rows on which thresholds are set, and independent samples of them."""

from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Bools, Ints
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.components import one_per_group


@dataclass(frozen=True)
class Evidence:
    rows: LabelledPredictions
    held_out: int  # the first rows are validation's; the rest are out of fold
    seed: int

    def sample(self, among: Bools, needed: int) -> tuple[Ints, bool]:
        """One row per group, from validation alone if it has enough, and whether it had not."""
        rows = np.flatnonzero(among)
        sample = one_per_group(rows[rows < self.held_out], self.rows.groups, self.seed)
        if len(sample) >= needed or rows.max(initial=-1) < self.held_out:
            return sample, False
        return one_per_group(rows, self.rows.groups, self.seed), True
