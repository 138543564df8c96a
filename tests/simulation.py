"""Predictions from a known distribution, for checking how often intervals cover the truth."""

from dataclasses import dataclass, replace

import numpy as np

from fieldsight.evaluation.judge import as_given
from fieldsight.evaluation.metrics import measure
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.resampling import Resampler


@dataclass(frozen=True)
class World:
    groups: int
    shares: tuple[float, ...]
    size: int = 1  # images in a group
    correlation: float = 0
    separation: float = 1.5
    overconfidence: float = 1

    def metrics(self, rng, resamples):
        classes = len(self.shares)
        groups = np.arange(self.groups).repeat(self.size)
        truth = rng.choice(classes, self.groups, p=self.shares)[groups]
        shared, own = rng.normal(size=(self.groups, classes))[groups], rng.normal(size=(len(groups), classes))
        evidence = (
            self.correlation**0.5 * shared
            + (1 - self.correlation) ** 0.5 * own
            + self.separation * np.eye(classes)[truth]
        )
        logits = evidence * self.separation * self.overconfidence
        rows = LabelledPredictions(
            tuple("abcdefgh"[:classes]),
            truth,
            groups,
            normal=0,
            positive=1 if classes == 2 else None,
            logits=logits,
        )
        costs = (1 - np.eye(classes)) * np.where(np.arange(classes) == 0, 5, 1)
        return measure(
            as_given(rows), Resampler(groups, resamples, int(rng.integers(1 << 30))), costs
        ).metrics

    def coverage(self, runs, seed=0):
        rng = np.random.default_rng(seed)
        truth = replace(self, groups=600_000, size=1).metrics(rng, 20)
        results = [self.metrics(rng, 400) for _ in range(runs)]
        return {
            name: np.mean(
                [r[name].low <= true.value <= r[name].high for r in results if r[name].value is not None]
            )
            for name, true in truth.items()
        }
