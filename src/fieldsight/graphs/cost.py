"""Multiply-accumulates (MACs) and parameters, layer by layer.

As in the papers, only convolutions and matrix products count: activations, sums and pools do not.
"""

import math
from dataclasses import dataclass

import onnx

from fieldsight.graphs.tracing import Trace, attributes, readers

# Each operator, and the place of its second operand.
CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3, "ConvTranspose": 1}
PRODUCTS = {"MatMul": 1, "Gemm": 1, "FusedGemm": 1, "MatMulInteger": 1, "QLinearMatMul": 3, "QGemm": 3}
NORMALISATIONS = ("BatchNormalization", "LayerNormalization", "InstanceNormalization", "GroupNormalization")
UNCOUNTED = ("If", "Loop", "Scan", "LSTM", "GRU", "RNN", "DeformConv")


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str  # convolution, depthwise, pointwise, linear, attention or normalisation
    output: tuple[int, ...]
    parameters: int
    macs: int
    # For a depthwise layer and the pointwise one after it: their sum, and one standard convolution's cost.
    separable_macs: int | None = None
    standard_macs: int | None = None


def layers(traced: Trace) -> list[Layer]:
    following = readers(traced.nodes)
    found = []
    for node in traced.nodes:
        kind, macs = _kind_and_macs(node, traced)
        if not kind:
            continue
        output, separable, standard = traced.shapes[node.output[0]], None, None
        if kind == "depthwise" and (pointwise := _pointwise_after(node, traced, following)):
            separable = macs + _kind_and_macs(pointwise, traced)[1]
            standard = macs * traced.shapes[pointwise.output[0]][1]
        name = (node.name or node.output[0]).strip("/").removesuffix(f"/{node.op_type}")
        found.append(Layer(name, kind, output[1:], _parameters(node, traced), macs, separable, standard))
    return found


def parameters(traced: Trace) -> int:
    """Biases and embeddings that are only added count too."""
    return sum(_parameters(node, traced) for node in traced.nodes)


def uncounted(traced: Trace) -> list[str]:
    """Operators that may do much work, which is not in the count."""
    return sorted(
        {
            node.op_type
            for node in traced.nodes
            if (node.op_type in UNCOUNTED or node.domain not in ("", "ai.onnx"))
            and not _kind_and_macs(node, traced)[0]
        }
    )


def estimated_ms(macs: float, device_gmacs: float, utilization: float) -> float:
    return macs / (device_gmacs * 1e6 * utilization)


def _kind_and_macs(node: onnx.NodeProto, traced: Trace) -> tuple[str, int]:
    operator, shapes = node.op_type, traced.shapes
    if operator in CONVOLUTIONS:
        weights = shapes[node.input[CONVOLUTIONS[operator]]]
        positions = shapes[node.input[0] if operator == "ConvTranspose" else node.output[0]]
        groups, kind = attributes(node).get("group", 1), "convolution"
        if groups > 1 and weights[1] == 1:
            kind = "depthwise"
        elif groups == 1 and math.prod(weights[2:]) == 1:
            kind = "pointwise"
        return kind, math.prod(positions) * math.prod(weights[1:])
    if operator in PRODUCTS:
        inner = shapes[node.input[0]][0 if attributes(node).get("transA") else -1]
        has_weights = {node.input[0], node.input[PRODUCTS[operator]]} & traced.constants.keys()
        return "linear" if has_weights else "attention", math.prod(shapes[node.output[0]]) * inner
    if operator == "Einsum" and len(node.input) == 2 and "." not in attributes(node)["equation"]:
        terms = attributes(node)["equation"].replace(" ", "").partition("->")[0].split(",")
        sizes = dict(zip("".join(terms), (*shapes[node.input[0]], *shapes[node.input[1]]), strict=True))
        return "linear" if traced.constants.keys() & node.input else "attention", math.prod(sizes.values())
    if operator == "Attention" and node.domain in ("", "ai.onnx"):
        queries, keys, result = (shapes[name] for name in (*node.input[:2], node.output[0]))
        return "attention", (math.prod(queries) + math.prod(result)) * keys[-2]
    return ("normalisation" if operator in NORMALISATIONS else ""), 0


def _parameters(node: onnx.NodeProto, traced: Trace) -> int:
    # Batch normalisation's last two inputs are statistics; whole numbers of 64 bits are shapes and axes.
    names = node.input[:3] if node.op_type == "BatchNormalization" else node.input
    constants = (traced.constants[name] for name in names if name in traced.constants)
    return sum(values.size for values in constants if values.ndim and values.dtype.name != "int64")


def _pointwise_after(
    node: onnx.NodeProto, traced: Trace, following: dict[str, list[onnx.NodeProto]]
) -> onnx.NodeProto | None:
    """Looks through whatever keeps the shape: activations, gates, normalisation and rounding."""
    shape, waiting = traced.shapes[node.output[0]], list(following[node.output[0]])
    while waiting:
        reader = waiting.pop(0)
        kind = _kind_and_macs(reader, traced)[0]
        if kind == "pointwise":
            return reader
        if kind in ("", "normalisation") and traced.shapes[reader.output[0]] == shape:
            waiting += [later for later in following[reader.output[0]] if later not in waiting]
    return None
