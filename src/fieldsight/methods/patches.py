"""From an image to short descriptions of its patches, in a sharp view and in a wide one."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import onnx
from onnx import compose, helper
from scipy import linalg

from fieldsight.arrays import Floats, Pixels
from fieldsight.errors import FieldsightError
from fieldsight.methods.building import Builder
from fieldsight.methods.coreset import BLOCK, squared_distances, squared_lengths
from fieldsight.nets.catalogue import Backbone, cached_graph
from fieldsight.parallel import map_ordered
from fieldsight.runtime.session import Session

STRIDE = 16
# The image is seen whole and at half size. The second view costs a quarter more, and finds faults that
# no small patch shows.
SHRINKS = (1, 2)
SIDE_STEP = 32 * max(SHRINKS)
DIMENSIONS = 256  # 128 lost two points of AUROC on training rows of the tiles, and 512 gained none
SCALE_WEIGHTS = {"fine": 0.5, "middle": 1.0, "coarse": 0.6}
ORDINARY_MISSES = 0.95
FITTING_PATCHES = 12_000
PATCHES = tuple(f"patches{shrink}" for shrink in SHRINKS)


def block_graph(name: str) -> bytes:
    def export() -> bytes:
        # In a process of its own, since torch would otherwise hold 900 MB through the whole fit.
        if find_spec("timm") is None:
            raise ImportError("timm is not installed")
        done = subprocess.run(
            [sys.executable, "-P", "-m", "fieldsight.nets.patches", name], capture_output=True
        )
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise FieldsightError(reason or f"Exporting {name} was stopped. Free some memory, and try again.")
        return done.stdout

    return cached_graph(f"{Backbone(name).name}-blocks", export)


@dataclass(frozen=True)
class PatchNetwork:
    blocks: bytes
    width: int
    height: int
    axes: tuple[Floats, ...] = ()  # for each view (channels + 1, DIMENSIONS), with the offsets last

    def grid(self, shrink: int) -> tuple[int, int]:
        return self.height // (STRIDE * shrink), self.width // (STRIDE * shrink)

    def start(self) -> tuple[onnx.ModelProto, Builder]:
        """A graph with no outputs yet, from `image` to PATCHES: (the batch's patches, DIMENSIONS)."""
        backbone, model = (onnx.load_from_string(self.blocks) for _ in range(2))
        for part in ("node", "input", "output", "value_info"):
            model.graph.ClearField(part)
        shape: list[str | int] = ["batch", self.height, self.width, 3]
        model.graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.UINT8, shape))
        build = Builder(model.graph)
        pixels = build.node(
            "Cast", build.node("Transpose", "image", perm=[0, 3, 1, 2]), to=onnx.TensorProto.FLOAT
        )
        for shrink in SHRINKS:
            window = {"kernel_shape": [shrink, shrink], "strides": [shrink, shrink]} if shrink > 1 else {}
            build.node("AveragePool" if window else "Identity", pixels, name=f"{shrink}/pixels", **window)
            # The views share one copy of the weights.
            model.graph.node.extend(
                compose.add_prefix_graph(backbone.graph, f"{shrink}/", rename_initializers=False).node
            )
        for shrink, name, axes in zip(SHRINKS, PATCHES, self.axes, strict=False):
            scales = [f"{shrink}/{scale}" for scale in SCALE_WEIGHTS]
            cells = build.node("Transpose", build.node("Concat", *scales, axis=1), perm=[0, 2, 3, 1])
            listed = build.node("Reshape", cells, build.integers(-1, len(axes) - 1))
            build.node("Gemm", listed, axes[:-1], axes[-1], name=name)
        return model, build

    def session(self, outputs: Sequence[str] = PATCHES) -> Session:
        model, _ = self.start()
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        return Session(model.SerializeToString(), outputs)


def fit_axes(network: PatchNetwork, images: Sequence[Pixels], seed: int) -> tuple[Floats, ...]:
    """`images` are at least two, each from another group."""
    session = network.session([f"{shrink}/{scale}" for shrink in SHRINKS for scale in SCALE_WEIGHTS])

    def sample(number: int) -> list[Floats]:
        listed = [maps.reshape(maps.shape[1], -1).T for maps in session.run(images[number][None])]
        return [
            cells[
                np.random.default_rng([seed, number]).permutation(len(cells))[
                    : FITTING_PATCHES // len(images)
                ]
            ]
            for cells in listed
        ]

    parts = [np.concatenate(part) for part in zip(*map_ordered(sample, range(len(images))), strict=True)]
    views = [parts[start : start + len(SCALE_WEIGHTS)] for start in range(0, len(parts), len(SCALE_WEIGHTS))]
    return tuple(
        map_ordered(lambda scales: _axes(scales, len(scales[0]) // len(images) * (len(images) // 2)), views)
    )


def _axes(scales: Sequence[Floats], half: int) -> Floats:
    """Keep the main directions, scaled so that a good patch misses its nearest match equally in each.

    The rows before `half` come from other images than the rest.
    """
    weights = np.concatenate(
        [
            np.full(part.shape[1], weight / part.shape[1] ** 0.5)
            for part, weight in zip(scales, SCALE_WEIGHTS.values(), strict=True)
        ]
    )
    features = np.hstack(scales)
    mean, scale = features.mean(axis=0), (weights / (features.std(axis=0) + 1e-3)).astype(np.float32)
    features -= mean
    features *= scale
    variances, vectors = _principal(features)
    axes = vectors * (variances + 1e-3 * variances.mean()) ** -0.25
    points = features @ axes
    blocks = np.array_split(points[half:], 1 + len(points) // BLOCK)
    misses = np.concatenate(
        [block - points[squared_distances(block, points[:half]).argmin(axis=1)] for block in blocks]
    )
    # A defect among these images would miss by far, and its direction must not be scaled down for that.
    sizes = squared_lengths(misses)
    variances, vectors = _principal(misses[sizes <= np.quantile(sizes, ORDINARY_MISSES)])
    axes = axes @ (vectors * (variances + 0.02 * variances.mean()) ** -0.5)
    length = np.linalg.norm(features @ axes) / len(features) ** 0.5
    axes = scale[:, None] * axes / (length or 1)  # a typical patch then has length 1
    return np.vstack([axes, -mean @ axes]).astype(np.float32)


def _principal(rows: Floats) -> tuple[Floats, Floats]:
    width = rows.shape[1]
    variances, vectors = linalg.eigh(
        rows.T @ rows / len(rows), subset_by_index=(max(0, width - DIMENSIONS), width - 1)
    )
    return np.maximum(variances, 1e-10), vectors
