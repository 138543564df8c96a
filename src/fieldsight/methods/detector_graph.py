"""A detector as one ONNX graph: `image` in; `score`, `map`, `embedding` and `novelty` out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.methods.building import Builder
from fieldsight.methods.coreset import squared_lengths
from fieldsight.methods.patches import PATCHES, SHRINKS, PatchNetwork

WORST_PATCHES = 5  # one alone lost two points of AUROC on training rows, and twenty lost tiny defects
MAP_WEIGHTS = (0.7, 0.3)  # of the views; the sharp one knows best where a defect ends


class Memory(Protocol):
    """What a detector knows of good patches in one view. Its scores are logarithms."""

    def scores(self, points: Floats, unseen: Ints) -> Floats: ...
    def add_scores(self, build: Builder, points: str) -> str: ...


@dataclass(frozen=True)
class Scale:
    """Puts the views' scores on one scale, where a typical good image has 1."""

    typical: Floats  # of each view
    spread: Floats

    @classmethod
    def of(cls, good: Floats) -> "Scale":
        """From good images' scores, (images, views). Quantiles, since a few may be defects."""
        typical, high = np.quantile(good, (0.5, 0.8), axis=0)
        return cls(typical, np.maximum((high - typical) / 0.8416, 0.01))

    @property
    def gains(self) -> Floats:
        return self.spread[0] / self.spread

    def __call__(self, by_view: Floats) -> Floats:
        return np.exp(((by_view - self.typical) * self.gains).max(axis=1))


def image_score(patch_scores: Floats) -> float:
    return float(np.sort(patch_scores)[-WORST_PATCHES:].mean())


def detector_graph(network: PatchNetwork, memories: Sequence[Memory], scale: Scale, centres: Floats) -> bytes:
    """`centres` are the embeddings of some training images."""
    model, build = network.start()
    across, (height, width) = build.integers(1), network.grid(1)
    scores, maps = [], []
    for view, (shrink, memory) in enumerate(zip(SHRINKS, memories, strict=True)):
        rows, columns = network.grid(shrink)
        raw = build.node(
            "Reshape", memory.add_scores(build, PATCHES[view]), build.integers(-1, rows * columns)
        )
        scaled = build.node("Mul", build.node("Sub", raw, scale.typical[view]), scale.gains[view])
        worst = build.largest(scaled, min(WORST_PATCHES, rows * columns))
        scores.append(build.node("ReduceMean", worst, across))
        # A small matrix on each side enlarges a map in a way that every runtime agrees on.
        wide = build.node(
            "MatMul", build.node("Reshape", scaled, build.integers(-1, columns)), _enlarging(columns, width)
        )
        turned = build.node(
            "Transpose", build.node("Reshape", wide, build.integers(-1, rows, width)), perm=[0, 2, 1]
        )
        maps.append(
            build.node(
                "MatMul",
                build.node("Reshape", turned, build.integers(-1, rows)),
                MAP_WEIGHTS[view] * _enlarging(rows, height),
            )
        )
    build.node(
        "Exp",
        build.node("ReduceMax", build.node("Concat", *scores, axis=1), across, keepdims=0),
        name="score",
    )
    blend = build.node("Reshape", build.node("Add", *maps), build.integers(-1, width, height))
    build.node("Exp", build.node("Transpose", blend, perm=[0, 2, 1]), name="map")

    by_image = build.node("Reshape", PATCHES[0], build.integers(-1, height * width, centres.shape[1]))
    embedding = build.node("ReduceMean", by_image, across, keepdims=0, name="embedding")
    length = build.node("ReduceSum", build.node("Mul", embedding, embedding), across)
    distances = build.node(
        "Add", build.node("Gemm", embedding, -2 * centres.T, squared_lengths(centres)), length
    )
    build.node("ReduceMin", distances, across, keepdims=0, name="novelty")
    build.output("score")
    build.output("map", height, width)
    build.output("embedding", centres.shape[1])
    build.output("novelty")
    return model.SerializeToString()


def _enlarging(cells: int, wanted: int) -> Floats:
    """Linear interpolation, (cells, wanted), with the first cells of both grids in one place."""
    places = np.minimum(np.arange(wanted) * cells / wanted, cells - 1)
    return np.maximum(1 - np.abs(places - np.arange(cells)[:, None]), 0)
