"""Taking the defects that lie among the good images out of a detector's memory."""

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.methods.detector_graph import Scale
from fieldsight.methods.scorer import Scorer

SUSPECT_SPREADS = 5.0  # above the typical good image's score
LEAST_SPREAD = 0.065  # four real sets had this or more; a small sample can show far less
ROUNDS, RESCORED_SHARE = 3, 0.1
REFILLING = 60  # images


class Sifting:
    """The `shaping` images shaped the axes, so their evidence is what a twin detector scored them."""

    def __init__(
        self, scorer: Scorer, good: Bools, scored: Ints, shaping: Bools, by_twin: Floats, suspects: Bools
    ) -> None:
        self._scorer, self._good, self._scored = scorer, good, scored
        self._shaping, self._by_twin = shaping, by_twin
        self.suspects = suspects
        self._measure()

    def remove_suspects(self, accused: Bools | bool, rng: np.random.Generator) -> None:
        """One defect can hide the next, so each round judges the oddest again, without those found."""
        good, scored = self._good, self._scored
        for _ in range(ROUNDS):
            found = (accused | (good & (self.scores > self.limit))) & ~self.suspects
            if not found.any():
                return
            self.suspects = self.suspects | found
            others = rng.permutation(np.flatnonzero(good & ~self.suspects))[:REFILLING]
            self._scorer.forget(np.flatnonzero(found), others)
            oddest = self.scores >= np.quantile(self.scores[scored], 1 - RESCORED_SHARE)
            self._scorer.score(scored[(oddest | self.suspects | ~good)[scored]])
            self._measure()

    def _measure(self) -> None:
        self.evidence = np.where(self._shaping[:, None], self._by_twin, self._scorer.by_view)
        self.fair = np.isfinite(self.evidence[:, 0])
        self.scale = Scale.of(self.evidence[self._good & ~self.suspects & self.fair])
        self.scores = self.scale(self._scorer.by_view)
        self.limit = float(np.exp(SUSPECT_SPREADS * max(self.scale.spread[0], LEAST_SPREAD)))
