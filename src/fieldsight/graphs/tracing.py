"""What a graph's tensors are, learned by running it once.

Shape inference gives up on much of what exporters write. A run never does, and it folds constants too.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from fieldsight.runtime.session import onnxruntime  # type: ignore[attr-defined]  # with telemetry off

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Trace:
    nodes: list[onnx.NodeProto]  # those that depend on the inputs' values, in order
    shapes: dict[str, Shape]  # of all that they read and write
    constants: dict[str, Array]  # what else they read


def trace(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> Trace:
    nodes = varying_nodes(model.graph, inputs)
    written = [name for node in nodes for name in node.output if name]
    fixed = {name for node in nodes for name in node.input if name} - {*written, *inputs}
    constants = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer if t.name in fixed}
    computed = sorted(fixed - set(constants))
    probes = [helper.make_node("Shape", [name], [f"{name}/traced"]) for name in written]
    values = probing(model, [*computed, *(probe.output[0] for probe in probes)], probes).run(None, inputs)
    constants.update(zip(computed, values, strict=False))
    shapes = {
        name: tuple(shape.tolist()) for name, shape in zip(written, values[len(computed) :], strict=True)
    }
    return Trace(
        nodes, shapes | {name: value.shape for name, value in {**inputs, **constants}.items()}, constants
    )


def input_names(model: onnx.ModelProto) -> list[str]:
    """Older exporters list the weights among the inputs too."""
    stored = {tensor.name for tensor in model.graph.initializer}
    return [entry.name for entry in model.graph.input if entry.name not in stored]


def varying_nodes(graph: onnx.GraphProto, inputs: Iterable[str]) -> list[onnx.NodeProto]:
    varying, nodes = set(inputs), []
    for node in graph.node:
        if has_body(node) or (node.op_type not in ("Shape", "Size") and varying.intersection(node.input)):
            nodes.append(node)
            varying.update(filter(None, node.output))
    return nodes


def has_body(node: onnx.NodeProto) -> bool:
    """A branch or loop, whose body may read any tensor around it."""
    return any(attribute.type == onnx.AttributeProto.GRAPH for attribute in node.attribute)


def probing(model: onnx.ModelProto, outputs: Sequence[str], extra: Sequence[onnx.NodeProto] = ()) -> Any:
    """A session of the graph as it is written, with these tensors as its outputs."""
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    probed.graph.node.extend(extra)
    del probed.graph.output[:]
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(probed.SerializeToString(), options, ["CPUExecutionProvider"])


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def readers(nodes: Iterable[onnx.NodeProto]) -> dict[str, list[onnx.NodeProto]]:
    found = defaultdict(list)
    for node in nodes:
        for name in node.input:
            found[name].append(node)
    return found
