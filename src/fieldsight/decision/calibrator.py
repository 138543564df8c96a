"""From logits or scores to probabilities that mean what they say."""

from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Floats


@dataclass(frozen=True)
class Calibrator:
    """Temperature scaling for logits (Guo and others, 2017), or a logistic curve for scores (Platt, 1999)."""

    temperature: float = 1.0
    curve: tuple[float, float] | None = None  # slope and offset; None until defects have been seen

    def of_scores(self, scores: Floats, positive: int = 1) -> Floats | None:
        if self.curve is None:
            return None
        logits = np.zeros((len(scores), 2))
        logits[:, positive] = self.curve[0] * scores.astype(float) + self.curve[1]
        return Calibrator().apply(logits)

    def apply(self, logits: Floats) -> Floats:
        probabilities = np.subtract(logits, logits.max(axis=1, keepdims=True), dtype=float)
        probabilities /= self.temperature
        np.exp(probabilities, out=probabilities)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities
