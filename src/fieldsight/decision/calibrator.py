"""From logits or scores to probabilities that mean what they say."""

from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Floats


@dataclass(frozen=True)
class Calibrator:
    """Temperature scaling (Guo and others, 2017). It never changes which class is most probable."""

    temperature: float = 1.0

    def apply(self, logits: Floats) -> Floats:
        probabilities = np.subtract(logits, logits.max(axis=1, keepdims=True), dtype=float)
        probabilities /= self.temperature
        np.exp(probabilities, out=probabilities)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities
