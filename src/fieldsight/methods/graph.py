"""Writing a fitted head, and later its calibrator and card, into the backbone's ONNX graph."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fieldsight.methods.kernel_head import Head
from fieldsight.runtime.card import Card
from fieldsight.runtime.embedding import Embedded, Projection

TEMPERATURE = "temperature"


class _Builder:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph

    def constant(self, values: Any, name: str | None = None, dtype: type = np.float32) -> str:
        name = name or f"head/constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Inputs are other nodes' names, or values."""
        name = name or f"head/{operator}{len(self._graph.node)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self._graph.node.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def output(self, name: str, *shape: int) -> None:
        self._graph.output.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
        )


def classifier_graph(backbone: bytes, projection: Projection, centres: Embedded, head: Head) -> bytes:
    """`image` in; `logits`, `probabilities`, `embedding` and `novelty` out."""
    model = onnx.load_from_string(backbone)
    del model.graph.output[:]
    build = _Builder(model.graph)
    last_axis = build.constant([1], dtype=np.int64)
    standard = build.node("Mul", build.node("Sub", "features", projection.mean), projection.scale)
    embedding = build.node("MatMul", standard, projection.axes, name="embedding")
    norms = build.node("ReduceSum", build.node("Mul", standard, standard), last_axis)
    distances = build.node("Add", build.node("Gemm", embedding, -2 * centres.points.T, centres.norms), norms)
    build.node("ReduceMin", distances, last_axis, keepdims=0, name="novelty")
    similarities = build.node("Exp", build.node("Mul", distances, -head.recipe.sharpness))
    logits = build.node("Gemm", similarities, head.coefficients, head.bias, name="logits")
    build.node(
        "Softmax", build.node("Div", logits, build.constant(1, TEMPERATURE)), axis=1, name="probabilities"
    )
    build.output("logits", len(head.bias))
    build.output("probabilities", len(head.bias))
    build.output("embedding", projection.axes.shape[1])
    build.output("novelty")
    return model.SerializeToString()


def stamped(graph: bytes, card: Card) -> bytes:
    """The graph with the card's temperature, and with what another program needs to use it."""
    model = onnx.load_from_string(graph)
    temperature = next(tensor for tensor in model.graph.initializer if tensor.name == TEMPERATURE)
    temperature.CopyFrom(
        numpy_helper.from_array(np.array(card.calibrator.temperature, np.float32), TEMPERATURE)
    )
    described = {
        "classes": card.classes,
        "preprocess": asdict(card.preprocess),
        "policy": asdict(card.policy),
    }
    properties = {name: json.dumps(value) for name, value in described.items()}
    helper.set_model_props(
        model, {"model": card.id, TEMPERATURE: str(card.calibrator.temperature), **properties}
    )
    return model.SerializeToString()
