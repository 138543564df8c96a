"""From ONNX to a few primitives, which LiteRT and Core ML each write in their own format.

The general converters take gigabytes and pin an older torch, while fieldsight's graphs use few operators.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import numpy_helper

from fieldsight.errors import FieldsightError
from fieldsight.graphs.tracing import Array, Shape, attributes, input_names, readers, trace, varying_nodes

Value = Any  # a target's own tensor, or a constant

UNARY = ("Relu", "HardSwish", "Sigmoid", "Tanh", "Exp", "Log", "Sqrt", "Abs")
BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max")
REDUCING = ("ReduceMean", "ReduceSum", "ReduceMin", "ReduceMax")
RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
OTHERS = (
    *("Conv", "MatMul", "Gemm", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Resize"),
    *("Transpose", "Concat", "Slice", "Split", "Gather", "Pad", "TopK", "ArgMin", "ArgMax", "Softmax"),
    *("Cast", "Identity", "Neg", "Reciprocal", "Clip", "HardSigmoid", "LeakyRelu", "Erf"),
    *("LayerNormalization", "BatchNormalization", "QuantizeLinear", "DequantizeLinear"),
)
# Abramowitz and Stegun, 7.1.26: erf to within 1.5e-7.
ERF_RATE, ERF_TERMS = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@dataclass(frozen=True)
class Rounding:
    """To unsigned 8-bit levels."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Weights:
    """Outputs first: (outputs, inputs), or (outputs, inputs of a group, height, width)."""

    values: Array  # float32, float16, or int8 with a scale for each output
    scales: Array | None = None


@dataclass(frozen=True)
class Window:
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[int, int]]  # before and after, for the height and the width


class Target(Protocol):
    """Axes are ONNX's, and never negative. `rounding` foretells a call of `round` on the result."""

    def unary(self, operator: str, x: Value) -> Value: ...
    def binary(self, operator: str, x: Value, y: Value, rounding: Rounding | None = None) -> Value: ...
    def clip(self, x: Value, low: float, high: float) -> Value: ...
    def round(self, x: Value, rounding: Rounding) -> Value: ...
    def as_float(self, x: Value) -> Value: ...
    def convolution(
        self, x: Value, weights: Weights, bias: Array, window: Window, groups: int, rounding: Rounding | None
    ) -> Value: ...
    def linear(self, x: Value, weights: Weights, bias: Array | None) -> Value: ...
    def product(self, x: Value, y: Value) -> Value: ...
    def pool(self, operator: str, x: Value, window: Window) -> Value: ...
    def reduce(self, operator: str, x: Value, axes: list[int], rounding: Rounding | None = None) -> Value: ...
    def pad(self, x: Value, pads: Sequence[tuple[int, int]], value: float) -> Value: ...
    def resize(self, x: Value, size: Shape, mode: str) -> Value: ...
    def reshape(self, x: Value, shape: Shape) -> Value: ...
    def transpose(self, x: Value, order: Sequence[int]) -> Value: ...
    def concat(self, parts: Sequence[Value], axis: int) -> Value: ...
    def slice(self, x: Value, axis: int, kept: range) -> Value: ...
    def gather(self, x: Value, places: Value, axis: int) -> Value: ...
    def largest(self, x: Value, count: int) -> tuple[Value, Value]: ...  # and their places, on the last axis
    def softmax(self, x: Value) -> Value: ...  # on the last axis


class Unsupported(FieldsightError):
    """The target cannot take this graph. The message names the operator."""


def require_known_operators(model: onnx.ModelProto, target: str) -> None:
    known = {*UNARY, *BINARY, *REDUCING, *RESHAPING, *OTHERS}
    for node in varying_nodes(model.graph, input_names(model)):
        if node.op_type not in known or node.domain not in ("", "ai.onnx"):
            raise _refusal(node, target, "")


def _refusal(node: onnx.NodeProto, target: str, detail: str) -> Unsupported:
    return Unsupported(
        f"The export to {target} cannot take the operator {node.op_type}{detail}, in node "
        f'"{node.name or node.output[0]}". '
        "Export to onnx, or fit with another --backbone."
    )


class Lowering:
    """`example` is one input. With `any_batch`, shapes have -1 on the axis that grows with the batch."""

    def __init__(self, model: onnx.ModelProto, example: Array, name: str, *, any_batch: bool) -> None:
        require_known_operators(model, name)
        self._graph, self._name = model.graph, name
        self.input = input_names(model)[0]
        self._trace = trace(model, {self.input: example})
        any_batch &= not any(
            e.type.tensor_type.shape.dim[0].dim_value for e in model.graph.input if e.name == self.input
        )
        self.any_batch = any_batch
        doubled = trace(model, {self.input: np.concatenate([example] * 2)}) if any_batch else self._trace
        self._shapes = {
            tensor: tuple(
                one if one == two else -1 for one, two in zip(shape, doubled.shapes[tensor], strict=True)
            )
            for tensor, shape in self._trace.shapes.items()
        }
        self._readers = readers(self._trace.nodes)
        self._writers = {output: node for node in model.graph.node for output in node.output}
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}

    def write(self, target: Target, image: Value) -> dict[str, Value]:
        """The graph's outputs by name. `image` is float, whatever the graph's own input is."""
        self._to = target
        values: dict[str, Value] = {self.input: image} | {
            name: constant.astype(np.float32 if constant.dtype.kind == "f" else np.int64)
            for name, constant in self._trace.constants.items()
        }
        for node in self._trace.nodes:
            written = self._lowered(node, [values[name] if name else None for name in node.input])
            values.update(zip(node.output, written if isinstance(written, list) else [written], strict=False))
        return {output.name: values[output.name] for output in self._graph.output}

    def _lowered(self, node: onnx.NodeProto, inputs: list[Value]) -> Value:
        to, operator, settings = self._to, node.op_type, attributes(node)
        padded: list[Value] = [*inputs, None, None]
        x, second, third = padded[:3]
        shape, result = self._trace.shapes[node.input[0]], self._shapes[node.output[0]]
        rank = len(shape)

        def axis(default: int) -> int:
            return settings.get("axis", default) % rank

        match operator:
            case _ if operator in UNARY:
                return to.unary(operator, x)
            case _ if operator in BINARY:
                if len(inputs) == 2:
                    return to.binary(operator, x, second, self._rounding_after(node))
                return functools.reduce(functools.partial(to.binary, operator), inputs)
            case _ if operator in REDUCING:
                axes: Any = settings.get("axes", range(rank) if second is None else second)
                reduced = to.reduce(operator, x, sorted(int(each) % rank for each in axes))
                return reduced if settings.get("keepdims", 1) else to.reshape(reduced, result)
            case _ if operator in RESHAPING:
                return to.reshape(x, result)
            case "GlobalAveragePool" | "GlobalMaxPool":
                kind = "ReduceMean" if operator == "GlobalAveragePool" else "ReduceMax"
                return to.reduce(kind, x, list(range(2, rank)), self._rounding_after(node))
            case "Identity" | "DequantizeLinear":
                return x
            case "QuantizeLinear" if rounding := self._rounding_of(node):
                return to.round(x, rounding)
            case "Cast" if settings["to"] == onnx.TensorProto.FLOAT:
                return to.as_float(x)
            case "Neg":
                return self._chain(x, Mul=-1)
            case "Reciprocal":
                return to.binary("Div", np.array(1, np.float32), x)
            case "Clip" if all(limit is None or isinstance(limit, np.ndarray) for limit in (second, third)):
                low = settings.get("min", -math.inf) if second is None else second.item()
                return to.clip(x, low, settings.get("max", math.inf) if third is None else third.item())
            case "HardSigmoid":
                return to.clip(
                    self._chain(x, Mul=settings.get("alpha", 0.2), Add=settings.get("beta", 0.5)), 0, 1
                )
            case "LeakyRelu" if settings.get("alpha", 0.01) <= 1:
                return to.binary("Max", x, self._chain(x, Mul=settings.get("alpha", 0.01)))
            case "Erf":
                return self._erf(x)
            case "LayerNormalization":
                axes = list(range(axis(-1), rank))
                centred = to.binary("Sub", x, to.reduce("ReduceMean", x, axes))
                variance = to.reduce("ReduceMean", to.binary("Mul", centred, centred), axes)
                deviation = to.unary("Sqrt", self._chain(variance, Add=settings.get("epsilon", 1e-5)))
                return self._chain(to.binary("Div", centred, deviation), Mul=second, Add=third)
            case "BatchNormalization":
                gain, shift, mean, variance = (part.reshape(-1, *[1] * (rank - 2)) for part in inputs[1:])
                gain = gain / np.sqrt(variance + settings.get("epsilon", 1e-5))
                return self._chain(x, Mul=gain, Add=shift - mean * gain)
            case "Conv" if rank == 4 and isinstance(second, np.ndarray):
                bias = np.zeros(len(second), np.float32) if third is None else third
                window, groups = self._window(node, second.shape[2:]), settings.get("group", 1)
                return to.convolution(
                    x, self._weights(node, 0), bias, window, groups, self._rounding_after(node)
                )
            case "MaxPool" | "AveragePool" if rank == 4 and len(node.output) == 1:
                return self._pooled(node, x)
            case "MatMul" | "Gemm":
                return self._multiplied(node, x, second, third)
            case "Resize" if rank == 4 and self._trace.shapes[node.output[0]][:2] == shape[:2]:
                return to.resize(x, result[2:], self._resize_mode(node))
            case "Pad" if (
                settings.get("mode", "constant") == "constant" and len(inputs) in (2, 3) and second.min() >= 0
            ):
                pads = list(zip(second[:rank].tolist(), second[rank:].tolist(), strict=True))
                return to.pad(x, pads, 0 if third is None else third.item())
            case "Transpose":
                return to.transpose(x, settings.get("perm", range(rank)[::-1]))
            case "Concat":
                return to.concat(self._for_each_image(node, inputs, axis(0)), axis(0))
            case "Slice" if len(inputs) > 2 and all(isinstance(part, np.ndarray) for part in inputs[1:]):
                along = inputs[3] if inputs[3:] else range(len(second))
                steps = inputs[4] if inputs[4:] else [1] * len(second)
                for each, *limits in zip(along, second, third, steps, strict=True):
                    x = self._sliced(node, x, int(each) % rank, range(shape[each])[slice(*map(int, limits))])
                return x
            case "Split":
                ends = np.cumsum([0, *(self._trace.shapes[part][axis(0)] for part in node.output)]).tolist()
                return [self._sliced(node, x, axis(0), range(*limits)) for limits in pairwise(ends)]
            case "Gather":
                places = second % shape[axis(0)] if isinstance(second, np.ndarray) else second
                return to.gather(x, places, axis(0))
            case "Softmax":
                order = _swapped(rank, axis(-1))
                return to.transpose(to.softmax(to.transpose(x, order)), order)
            case "TopK":
                sign = None if settings.get("largest", 1) else -1
                return self._extremes(x, _swapped(rank, axis(-1)), second.item(), sign)
            case "ArgMin" | "ArgMax" if not settings.get("select_last_index"):
                places = self._extremes(x, _swapped(rank, axis(0)), 1, -1 if operator == "ArgMin" else None)[
                    1
                ]
                return to.reshape(places, result)
        raise _refusal(node, self._name, " in this form")

    def _chain(self, x: Value, **constants: Array | float | None) -> Value:
        for operator, constant in constants.items():
            if constant is not None:
                x = self._to.binary(operator, x, np.asarray(constant, np.float32))
        return x

    def _erf(self, x: Value) -> Value:
        to, size = self._to, self._to.unary("Abs", x)
        step = to.binary("Div", np.array(1, np.float32), self._chain(size, Mul=ERF_RATE, Add=1))
        series = self._chain(step, Mul=ERF_TERMS[0])
        for term in ERF_TERMS[1:]:
            series = to.binary("Mul", self._chain(series, Add=term), step)
        tail = to.binary("Mul", series, to.unary("Exp", self._chain(to.binary("Mul", x, x), Mul=-1)))
        return to.binary("Mul", self._chain(tail, Mul=-1, Add=1), to.clip(self._chain(x, Mul=1e9), -1, 1))

    def _extremes(self, x: Value, order: list[int], count: int, sign: int | None) -> list[Value]:
        values, places = self._to.largest(self._to.transpose(self._chain(x, Mul=sign), order), count)
        return [self._to.transpose(part, order) for part in (self._chain(values, Mul=sign), places)]

    def _sliced(self, node: onnx.NodeProto, x: Value, axis: int, kept: range) -> Value:
        if kept.step < 0:
            return self._to.gather(x, np.array(kept), axis)
        if self._shapes[node.input[0]][axis] < 0:
            raise _refusal(node, self._name, " across the batch")
        return self._to.slice(x, axis, kept)

    def _for_each_image(self, node: onnx.NodeProto, parts: list[Value], axis: int) -> list[Value]:
        """A transformer's class token is a constant that repeats along the batch."""
        repeated = [name in self._trace.constants and -1 in self._shapes[name] for name in node.input]
        if not any(repeated):
            return parts
        varying = next(part for part in parts if not isinstance(part, np.ndarray))
        zeros = self._chain(self._to.slice(varying, axis, range(1)), Mul=0)
        return [
            self._chain(zeros, Add=part) if repeats else part
            for part, repeats in zip(parts, repeated, strict=True)
        ]

    def _multiplied(self, node: onnx.NodeProto, x: Value, y: Value, added: Value) -> Value:
        settings = attributes(node)
        if settings.get("transA") or (settings.get("alpha", 1), settings.get("beta", 1)) != (1, 1):
            raise _refusal(node, self._name, " in this form")
        is_bias = isinstance(added, np.ndarray) and added.shape == self._shapes[node.output[0]][-1:]
        if isinstance(y, np.ndarray) and y.ndim == 2:
            x = self._to.linear(
                x, self._weights(node, 0 if settings.get("transB") else 1), added if is_bias else None
            )
            return x if is_bias or added is None else self._to.binary("Add", x, added)
        if min(len(self._shapes[name]) for name in node.input[:2]) < 2:
            raise _refusal(node, self._name, " on a vector")
        x = self._to.product(x, self._to.transpose(y, [1, 0]) if settings.get("transB") else y)
        return x if added is None else self._to.binary("Add", x, added)

    def _pooled(self, node: onnx.NodeProto, x: Value) -> Value:
        settings, size = attributes(node), self._shapes[node.input[0]][2:]
        window = self._window(node, settings["kernel_shape"])
        if list(window.dilations) != [1, 1]:
            raise _refusal(node, self._name, " with dilation")
        is_maximum, result = node.op_type == "MaxPool", self._shapes[node.output[0]][2:]
        pads, shares = [(0, 0), (0, 0)], []
        for length, count, kernel, stride, (before, after) in zip(
            size, result, window.kernel, window.strides, window.pads, strict=True
        ):
            pads.append((before, max(0, (count - 1) * stride + kernel - length - before)))
            starts = np.arange(count) * stride - before
            limits = (-before, length + after) if settings.get("count_include_pad") else (0, length)
            shares.append((np.clip(starts + kernel, *limits) - np.clip(starts, *limits)) / kernel)
        # Formats disagree on how padding counts, so pad first and correct the averages after.
        if np.any(pads):
            x = self._to.pad(x, pads, -3e38 if is_maximum else 0)
        x, correction = self._to.pool(node.op_type, x, window), 1 / np.outer(*shares)
        return x if is_maximum or (correction == 1).all() else self._chain(x, Mul=correction)

    def _window(self, node: onnx.NodeProto, kernel: Sequence[int]) -> Window:
        settings = attributes(node)
        if settings.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
            raise _refusal(node, self._name, " with auto_pad")
        top, left, bottom, right = settings.get("pads", [0] * 4)
        return Window(
            kernel,
            settings.get("strides", [1, 1]),
            settings.get("dilations", [1, 1]),
            [(top, bottom), (left, right)],
        )

    def _resize_mode(self, node: onnx.NodeProto) -> str:
        settings = attributes(node)
        mode, grid = (
            settings.get("mode", "nearest"),
            settings.get("coordinate_transformation_mode", "half_pixel"),
        )
        if (
            mode == "linear"
            and grid in ("half_pixel", "pytorch_half_pixel")
            and not settings.get("antialias")
        ):
            return mode
        if (mode, grid, settings.get("nearest_mode")) == ("nearest", "asymmetric", "floor"):
            return mode
        raise _refusal(node, self._name, f" in mode {mode} with {grid}")

    def _weights(self, node: onnx.NodeProto, outputs_axis: int) -> Weights:
        """As compactly as the graph stores them: behind a Cast, or as whole numbers and their scales."""
        values = np.moveaxis(self._trace.constants[node.input[1]], outputs_axis, 0)
        name, parts = node.input[1], []
        while name in self._writers and self._writers[name].op_type in ("DequantizeLinear", "Mul", "Cast"):
            name, *others = self._writers[name].input
            parts += others[:1]
        if {name, *parts} <= self._stored.keys():
            stored, *factors = (numpy_helper.to_array(self._stored[part]) for part in (name, *parts))
            stored = np.moveaxis(stored, outputs_axis, 0)
            if stored.dtype == np.float16 and not factors:
                return Weights(stored)
            if stored.dtype == np.int8 and [factor.size for factor in factors] == [len(stored)]:
                scales = factors[0].ravel()
                if np.array_equal((stored.T * scales).T, values):
                    return Weights(stored, scales)
        return Weights(values.astype(np.float32))

    def _rounding_after(self, node: onnx.NodeProto) -> Rounding | None:
        while len(following := self._readers[node.output[0]]) == 1:
            node = following[0]
            if node.op_type not in ("Relu", "Clip"):
                return self._rounding_of(node) if node.op_type == "QuantizeLinear" else None
        return None

    def _rounding_of(self, node: onnx.NodeProto) -> Rounding | None:
        constants: Mapping[str, Any] = self._trace.constants
        scale, zero_point = (constants.get(name) for name in (*node.input, "")[1:3])
        if scale is None or zero_point is None or scale.size > 1 or zero_point.dtype != np.uint8:
            return None
        return Rounding(scale.item(), zero_point.item())


def _swapped(rank: int, axis: int) -> list[int]:
    """The order that exchanges this axis with the last."""
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    return order
