"""Finding defects among good images that hide each other, because they are alike.

Each image is scored against a few handfuls of others. Some handful holds none of the defects.
"""

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.methods.bank import Bank
from fieldsight.methods.coreset import Patches
from fieldsight.methods.describer import Describer
from fieldsight.methods.detector_graph import Scale, image_score

JURIES, JURORS, MOST_ROWS = 5, 8, 1200
ACCUSING_SPREADS, ACCOMPLICE_SPREADS = 5.0, 3.5
MOST_ACCUSED = 0.12  # a larger share is a kind of good part


class Juries:
    """They see the wide view alone, which costs a sixteenth of the sharp one."""

    def __init__(self, describe: Describer, independent: Ints, images: int, rng: np.random.Generator) -> None:
        count = min(JURIES, len(independent) // 2)
        self._banks = []
        for jurors in np.array_split(independent[: count * JURORS], count):
            patches = Patches.joined([Patches.of(row, views[-1]) for row, views in describe.each(jurors)])
            self._banks.append(Bank.of(patches[rng.permutation(len(patches))[:MOST_ROWS]]))
        self._scores = np.full((images, count), np.nan)

    def hear(self, row: int, views: list[Floats], own_group: Ints) -> None:
        self._scores[row] = [image_score(bank.scores(views[-1], own_group)) for bank in self._banks]

    def accused(self, good: Bools) -> Bools:
        """Only candidates: the detector has the last word, once they are all out of its memory."""
        scale = Scale.of(self._scores[good])
        oddness = np.where(good, ((self._scores - scale.typical) / scale.spread).max(axis=1), -np.inf)
        most = int(MOST_ACCUSED * good.sum())
        if not 0 < np.count_nonzero(oddness > ACCUSING_SPREADS) <= most:
            return np.zeros_like(good)
        # One look-alike that stayed would clear all the others.
        return oddness > max(ACCOMPLICE_SPREADS, np.sort(oddness)[-most - 1])
