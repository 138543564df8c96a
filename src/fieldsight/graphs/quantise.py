"""int8 as QuantizeLinear and DequantizeLinear pairs, with the layers that it would harm left in float.

Mobile networks have channels of very different strength in one tensor, which one scale cannot serve. So
each channel gets a gain, which the convolutions on both sides absorb, and each bias takes up the mean
error of its rounded weights (both after Nagel and others, 2019).
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import onnx
from onnx import numpy_helper

from fieldsight.arrays import Floats, Pixels
from fieldsight.graphs.calibration import Levels, balancing_gains, levels_for, observe
from fieldsight.graphs.tracing import Array, attributes, input_names, readers, trace
from fieldsight.graphs.writing import Writer
from fieldsight.parallel import map_ordered
from fieldsight.runtime.session import Session

# A tensor stays in float if rounding would add more than this share to its variance. From bold to
# careful: at 0 only the weights are int8.
TOLERANCES = (0.2, 0.02, 0.003, 0.0)
MOST_ERROR = 0.08  # MobileNetV4-Small, wholly in int8, is at 0.05 on TrashNet
# x86 without VNNI sums two products in 16 bits, which 255 * 64 * 2 just fits. Depthwise kernels do not.
DENSE_LIMIT, LIMIT = 64, 127
# Activations that are flat below this input, by the nodes that read it. Lower values need no levels.
FLAT_BELOW = {("HardSwish",): -3.0, ("Sigmoid", "Mul"): -8.0}
JOINING = ("Add", "MaxPool", "GlobalAveragePool")  # run on levels, and pass a channel's gain on
LARGE_MATRIX = 2**14  # values; smaller ones cost neither space nor time


def quantised(graph: bytes, calibration_images: Iterable[Pixels]) -> bytes:
    """As much of the graph in int8 as keeps its outputs close.

    Give it about 100 training images as the graph takes them, (height, width, 3).
    """
    return next(ever_more_careful(graph, calibration_images))


def ever_more_careful(graph: bytes, calibration_images: Iterable[Pixels]) -> Iterator[bytes]:
    """int8 graphs whose outputs stay close, each with more layers in float. The last is always given."""
    images = list(calibration_images)
    # Images that calibration did not see also show what clipping costs.
    checks, rest = images[::4], [image for place, image in enumerate(images) if place % 4]
    quantiser, exact, previous = Quantiser(graph, rest or checks), _outputs(graph, checks), b""
    for tolerance in TOLERANCES:
        found = quantiser.graph(tolerance)
        if found != previous and (not tolerance or _error(exact, _outputs(found, checks)) < MOST_ERROR):
            yield found
        previous = found


def _outputs(graph: bytes, images: list[Pixels]) -> list[Floats]:
    session = Session(graph, [output.name for output in onnx.load_from_string(graph).graph.output])
    by_image = map_ordered(lambda image: session.run(image[None]), images)
    return [np.concatenate(parts).reshape(len(images), -1) for parts in zip(*by_image, strict=True)]


def _error(exact: list[Floats], rounded: list[Floats]) -> float:
    """The worst output's error, as a share of its variance. A constant shift is harmless once refitted."""
    shares = []
    for truth, found in zip(exact, rounded, strict=True):
        variances = truth.var(axis=0)
        weights = 1 / (variances + 0.01 * np.median(variances) + 1e-8)
        shares.append((found - truth).var(axis=0) @ weights / max(variances @ weights, 1e-8))
    return float(np.max(shares))


class Quantiser:
    """Calibrates once, and then writes the graph at any tolerance."""

    def __init__(self, graph: bytes, images: Sequence[Pixels]) -> None:
        self._model = onnx.load_from_string(graph)
        self._trace = trace(self._model, {input_names(self._model)[0]: images[0][None]})
        self._readers = readers(self._trace.nodes)
        convolutions = [
            n for n in self._trace.nodes if n.op_type == "Conv" and n.input[1] in self._trace.constants
        ]
        # On three channels, integer kernels take twice as long as float ones.
        self._rounded = [node for node in convolutions if self._trace.shapes[node.input[0]][1] > 3]
        # A squeeze-and-excitation gate works on one position: no time to win, and much to lose.
        written = {name for node in self._trace.nodes for name in node.output}
        self._spatial = [
            node
            for node in self._rounded
            if node.input[0] in written and math.prod(self._trace.shapes[node.input[0]][2:]) > 1
        ]
        ends = {name for node in self._spatial for name in (node.input[0], self._end(node))}
        joints = self._joints(ends, lambda _: True)
        names = ends | {self._end(node) for node in joints}
        watched = sorted(names | {node.input[0] for node in self._rounded})
        self._seen = observe(self._model, watched, images)
        self._levels = self._choose_levels(names, joints)

    def graph(self, tolerance: float) -> bytes:
        def is_fine(name: str) -> bool:
            return self._levels[name].noise < tolerance

        chosen = [node for node in self._spatial if is_fine(node.input[0]) and is_fine(self._end(node))]
        ends = {name for node in chosen for name in (node.input[0], self._end(node))}
        integer = [*chosen, *self._joints(ends, is_fine)]
        gained = {self._end(node) for node in integer}
        on_levels, rounded = ({node.output[0] for node in nodes} for nodes in (integer, self._rounded))
        writer = Writer()
        for original in self._model.graph.node:
            node, name = onnx.NodeProto.FromString(original.SerializeToString()), original.output[0]
            if name in rounded:
                self._round_weights(writer, node, is_integer=name in on_levels)
            if name in on_levels:
                node.input[:] = [f"{x}/gained" if x in ends or x in gained else x for x in node.input]
            writer.nodes.append(node)
            if name in ends or name in gained:
                self._round_output(writer, node, has_gains=name in gained)
        return with_int8_weights(writer.serialised(self._model))

    def _end(self, node: onnx.NodeProto) -> str:
        """The node's output, after a ReLU that the integer kernel can absorb."""
        following = self._readers[node.output[0]]
        absorbs = node.op_type in ("Conv", "Add") and len(following) == 1
        return (following[0] if absorbs and following[0].op_type in ("Relu", "Clip") else node).output[0]

    def _joints(self, ends: set[str], is_fine: Callable[[str], bool]) -> list[onnx.NodeProto]:
        """The sums and pools that read only these tensors, or one another."""
        found, rounded = [], set(ends)
        for node in self._trace.nodes:
            if node.op_type in JOINING and rounded.issuperset(node.input) and is_fine(self._end(node)):
                found.append(node)
                rounded.add(self._end(node))
        return found

    def _choose_levels(self, names: set[str], joints: list[onnx.NodeProto]) -> dict[str, Levels]:
        seen = {name: self._seen[name] for name in names}
        for name, channels in seen.items():
            following = self._readers[name]
            is_one_activation = all(a.output[0] in b.input for a, b in pairwise(following))
            if is_one_activation and (flat := FLAT_BELOW.get(tuple(node.op_type for node in following))):
                seen[name] = replace(channels, low=np.maximum(channels.low, flat))
        sharing = {name: {name} for name in names}
        for node in joints:
            merged = set().union(*(sharing[name] for name in (*node.input, self._end(node))))
            sharing |= dict.fromkeys(merged, merged)
        clipped = {node.output[0] for node in self._trace.nodes if node.op_type == "Clip"}
        levels = {}
        for name, group in sharing.items():
            gains = balancing_gains([seen[member] for member in group])
            # ReLU6 has one ceiling for all channels, which gains would move.
            levels[name] = levels_for(seen[name], np.ones_like(gains) if group & clipped else gains)
        return levels | {
            node.output[0]: levels[node.input[0]] for node in joints if node.op_type == "MaxPool"
        }

    def _round_output(self, writer: Writer, node: onnx.NodeProto, *, has_gains: bool) -> None:
        name, levels = node.output[0], self._levels[node.output[0]]
        gains = levels.gains.reshape(1, -1, *[1] * (len(self._trace.shapes[name]) - 2))
        are_even = bool((gains == 1).all())
        node.output[0] = exact = f"{name}/exact"
        if not (has_gains or are_even):
            exact = writer.add("Mul", f"{name}/lifted", exact, gains)
        stored = writer.add("QuantizeLinear", f"{name}/levels", exact, levels.scale, levels.zero_point)
        gained = writer.add("DequantizeLinear", f"{name}/gained", stored, *writer.nodes[-1].input[1:])
        if are_even:
            writer.add("Identity", name, gained)
        else:
            writer.add("Mul", name, gained, 1 / gains)

    def _round_weights(self, writer: Writer, node: onnx.NodeProto, *, is_integer: bool) -> None:
        constants, name = self._trace.constants, node.output[0]
        shape, groups = constants[node.input[1]].shape, attributes(node).get("group", 1)
        weights = constants[node.input[1]].reshape(*shape[:2], -1).astype(float)
        bias = constants[node.input[2]] if any(node.input[2:]) else np.zeros(len(weights))

        def as_weights_see(by_input: Floats) -> Floats:
            return np.repeat(by_input.reshape(groups, -1, 1), len(weights) // groups, axis=0)

        means, limit, least = as_weights_see(self._seen[node.input[0]].mean), LIMIT, np.full(len(bias), 1e-9)
        if is_integer:
            source, target = self._levels[node.input[0]], self._levels[self._end(node)]
            weights *= target.gains[:, None, None] / as_weights_see(source.gains)
            bias, means = bias * target.gains, means * as_weights_see(source.gains)
            limit = LIMIT if shape[:2] == (groups, 1) else DENSE_LIMIT
            # A channel whose weights are nearly 0 still needs a scale at which its bias fits 32 bits.
            least = np.maximum(least, np.abs(bias) / (source.scale * 2.0**29))
        whole, scales = _whole_numbers(weights.reshape(len(weights), -1), limit, least)
        bias = bias + ((weights - whole.reshape(weights.shape) * scales[:, None, None]) * means).sum(
            axis=(1, 2)
        )
        if is_integer:
            steps = source.scale * scales
            node.input[1:] = [
                _dequantised(writer, f"{name}/weights", whole.reshape(shape), scales, 0),
                _dequantised(writer, f"{name}/bias", np.rint(bias / steps).astype(np.int32), steps, 0),
            ]
        else:
            # Cast and Mul are folded at load, so the convolution keeps its fastest float kernel.
            cast = writer.add("Cast", f"{name}/whole", whole.reshape(shape), to=onnx.TensorProto.FLOAT)
            node.input[1:] = [
                writer.add("Mul", f"{name}/weights", cast, scales.reshape(-1, *[1] * (len(shape) - 1))),
                writer.constant(f"{name}/bias", bias.astype(np.float32)),
            ]


def with_int8_weights(graph: bytes) -> bytes:
    """Store large float32 matrices in int8, or for Gemm in float16: the kernel head's sums cancel finely."""
    model = onnx.load_from_string(graph)
    matrices = {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
        if tensor.data_type == tensor.FLOAT
        and len(tensor.dims) == 2
        and math.prod(tensor.dims) >= LARGE_MATRIX
    }
    writer = Writer()
    for node in model.graph.node:
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in matrices:
            values, name = matrices[node.input[1]], f"{node.output[0]}/weights"
            if node.op_type == "MatMul":
                whole, scales = _whole_numbers(values.T, LIMIT, 1e-12)
                node.input[1] = _dequantised(writer, name, whole.T, scales, 1)
            elif np.abs(values).max() < np.finfo(np.float16).max:
                node.input[1] = writer.add("Cast", name, values.astype(np.float16), to=onnx.TensorProto.FLOAT)
        writer.nodes.append(node)
    return writer.serialised(model)


def precision_of(model: onnx.ModelProto) -> str:
    types = {tensor.data_type for tensor in model.graph.initializer if len(tensor.dims) > 1}
    if types & {onnx.TensorProto.INT8, onnx.TensorProto.UINT8}:
        return "int8"
    return "fp16" if model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 else "fp32"


def _whole_numbers(rows: Floats, limit: int, least_scale: Floats | float) -> tuple[Array, Floats]:
    scales = np.maximum(np.abs(rows).max(axis=1) / limit, least_scale).astype(np.float32)
    return np.rint(rows / scales[:, None]).astype(np.int8), scales


def _dequantised(writer: Writer, name: str, whole: Array, scales: Floats, axis: int) -> str:
    return writer.add("DequantizeLinear", name, whole, scales, np.zeros(len(scales), whole.dtype), axis=axis)
