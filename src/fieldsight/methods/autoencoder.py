"""A detector that squeezes each patch's features through a narrow layer, and scores what is lost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.errors import needing
from fieldsight.methods.bank import LENGTH_POWER, TINY
from fieldsight.methods.building import Builder
from fieldsight.methods.coreset import Patches, squared_lengths
from fieldsight.progress import tracked
from fieldsight.stats.stratify import group_folds

FOLDS = 4
SAMPLED_PATCHES = 60_000

Layers = list[tuple[Floats, Floats]]  # weights and biases, with a ReLU between each two


@dataclass(frozen=True)
class Autoencoder:
    sample: Patches
    fold_of: Ints  # each training image's
    by_fold: list[Layers]  # each trained without that fold
    seed: int

    @classmethod
    def for_each_view(
        cls, images: Iterator[tuple[int, list[Floats]]], count: int, groups: Ints, seed: int
    ) -> list["Autoencoder"]:
        rng, each = np.random.default_rng(seed), max(1, SAMPLED_PATCHES // count)
        drawn = [
            [Patches.of(row, view)[rng.permutation(len(view))[:each]] for view in views]
            for row, views in images
        ]
        samples = [Patches.joined(view) for view in zip(*drawn, strict=True)]
        folds = group_folds(
            np.isin(np.arange(len(groups)), samples[0].image).astype(int), groups, FOLDS, seed
        )
        return [
            cls(
                sample,
                folds,
                [
                    _trained(sample.points[folds[sample.image] != fold], seed)
                    for fold in tracked(range(FOLDS), "Training autoencoders in folds", FOLDS)
                ],
                seed,
            )
            for sample in samples
        ]

    def without(self, images: Ints) -> "Autoencoder":
        return replace(self, sample=self.sample[~np.isin(self.sample.image, images)])

    def scores(self, points: Floats, unseen: Ints) -> Floats:
        rebuilt = points
        for depth, (weights, biases) in enumerate(self.by_fold[self.fold_of[unseen[0]]]):
            rebuilt = (np.maximum(rebuilt, 0) if depth else rebuilt) @ weights + biases
        return (
            np.log(squared_lengths(rebuilt - points) + TINY)
            - LENGTH_POWER * np.log(squared_lengths(points) + TINY)
        ) / 2

    def add_scores(self, build: Builder, points: str) -> str:
        """This trains the network that ships, on all that is left of the sample."""
        rebuilt = points
        for depth, (weights, biases) in enumerate(_trained(self.sample.points, self.seed)):
            rebuilt = build.node("Gemm", build.node("Relu", rebuilt) if depth else rebuilt, weights, biases)

        def log_length(values: str) -> str:
            squares = build.node("ReduceSum", build.node("Mul", values, values), build.integers(1))
            return build.node("Mul", build.node("Log", build.node("Add", squares, TINY)), 0.5)

        return build.node(
            "Sub",
            log_length(build.node("Sub", rebuilt, points)),
            build.node("Mul", log_length(points), LENGTH_POWER),
        )


def _trained(points: Floats, seed: int) -> Layers:
    with needing("train"):
        from fieldsight.training.reconstruction import train_autoencoder
    return train_autoencoder(points, seed)
