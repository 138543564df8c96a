"""PatchCore's memory of good patches, and the search in it: in NumPy for fitting, and as graph nodes."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from fieldsight.arrays import Floats, Ints
from fieldsight.methods.building import Builder
from fieldsight.methods.coreset import BLOCK, Patches, squared_distances, squared_lengths
from fieldsight.parallel import map_ordered

# A distance is divided by these powers of the bank's spacing there, and of the patch's own length: busy
# textures vary more. That gained seven points of AUROC on training rows of the tiles; higher powers lost
# tiny defects on rotated parts.
SPACING_POWER, LENGTH_POWER = 0.5, 0.3
# Rows are sorted into shelves by how far apart they lie. One product for each shelf stays in the
# processor's cache, and the nearest shelf gives the local spacing with no slow arg-min.
SHELVES = 16
NEIGHBOURS = 5
SOFTNESS = 0.03  # shelves within this share of the nearest one blend, so that scores do not jump
TINY, FAR = 1e-4, np.float32(1e6)  # squared distances: above rounding error, and beyond any real one


@dataclass(frozen=True)
class Bank:
    rows: Patches  # from the most crowded to the loneliest
    spacing: Floats  # the logarithm of each row's distance to its neighbours

    @classmethod
    def of(cls, patches: Patches) -> "Bank":
        points = patches.points.astype(np.float16).astype(np.float32)  # as the graph stores them
        neighbours = min(NEIGHBOURS, len(points) - 1)

        def spacing(start: int) -> Floats:
            nearest = np.partition(squared_distances(points[start : start + BLOCK // 4], points), neighbours)
            return np.sqrt(nearest[:, : neighbours + 1]).sum(axis=1) / max(neighbours, 1)

        logs = np.log(np.concatenate(list(map_ordered(spacing, range(0, len(points), BLOCK // 4)))) + TINY)
        order = np.argsort(logs, kind="stable")
        return cls(Patches(points, patches.image, patches.cell)[order], logs[order])

    @property
    def shelves(self) -> list[slice]:
        ends = np.linspace(0, len(self.rows), min(SHELVES, len(self.rows)) + 1).astype(int)
        return list(map(slice, ends[:-1], ends[1:]))

    @property
    def shelf_spacing(self) -> Floats:
        return np.array([self.spacing[shelf].mean() for shelf in self.shelves], np.float32)

    def scores(self, points: Floats, unseen: Ints) -> Floats:
        """The logarithm of each patch's score, had the bank never held these images."""
        offsets = np.where(np.isin(self.rows.image, unseen), FAR, squared_lengths(self.rows.points))
        doubled, lengths = -2 * points.T, squared_lengths(points)
        by_shelf = []
        for shelf in self.shelves:
            products = self.rows.points[shelf] @ doubled
            products += offsets[shelf, None]
            by_shelf.append(products.min(axis=0))
        distances = np.maximum(np.column_stack(by_shelf) + lengths[:, None], TINY)
        nearest = distances.min(axis=1)
        spacing = special.softmax(distances / (-SOFTNESS * nearest[:, None]), axis=1) @ self.shelf_spacing
        return np.log(nearest) / 2 - SPACING_POWER * spacing - LENGTH_POWER / 2 * np.log(lengths + TINY)

    def add_scores(self, build: Builder, points: str) -> str:
        """The same as nodes, from (patches, dimensions) to (patches, 1)."""
        across = build.integers(1)
        lengths = build.node("ReduceSum", build.node("Mul", points, points), across)
        by_shelf = []
        for shelf in self.shelves:
            rows = self.rows.points[shelf]
            products = build.node("Gemm", points, build.halved(-2 * rows.T), squared_lengths(rows))
            by_shelf.append(build.node("ReduceMin", products, across))
        distances = build.node(
            "Max", build.node("Add", build.node("Concat", *by_shelf, axis=1), lengths), TINY
        )
        nearest = build.node("ReduceMin", distances, across)
        closeness = build.node(
            "Softmax", build.node("Div", distances, build.node("Mul", nearest, -SOFTNESS)), axis=1
        )
        spacing = build.node("MatMul", closeness, SPACING_POWER * self.shelf_spacing[:, None])
        length = build.node("Mul", build.node("Log", build.node("Add", lengths, TINY)), LENGTH_POWER / 2)
        return build.node(
            "Sub", build.node("Mul", build.node("Log", nearest), 0.5), build.node("Add", spacing, length)
        )
