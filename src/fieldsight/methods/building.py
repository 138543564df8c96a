"""Adding nodes, and later the calibrator and card, to an ONNX graph."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fieldsight.runtime.card import STAMPED, Card

TEMPERATURE = "temperature"


class Builder:
    def __init__(self, graph: onnx.GraphProto, prefix: str = "head") -> None:
        self._graph, self._prefix = graph, prefix

    def constant(self, values: Any, name: str | None = None, dtype: type = np.float32) -> str:
        name = name or f"{self._prefix}/constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, dtype=np.int64)

    def halved(self, values: Any) -> str:
        """A constant that is stored in half precision. Runtimes widen it once, as they load."""
        return self.node("Cast", self.constant(values, dtype=np.float16), to=onnx.TensorProto.FLOAT)

    def node(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Inputs are other nodes' names, or values."""
        name = name or f"{self._prefix}/{operator}{len(self._graph.node)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self._graph.node.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def largest(self, values: str, count: int) -> str:
        """The largest few along the last axis."""
        name = self.node("TopK", values, self.integers(count))
        self._graph.node[-1].output.append(f"{name}/places")
        return name

    def output(self, name: str, *shape: int) -> None:
        self._graph.output.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
        )


def stamped(graph: bytes, card: Card) -> bytes:
    """The graph with the card's temperature, and with what another program needs to use it."""
    model = onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        if tensor.name == TEMPERATURE:
            tensor.CopyFrom(
                numpy_helper.from_array(np.array(card.calibrator.temperature, np.float32), TEMPERATURE)
            )
    properties = {name: json.dumps(value) for name, value in asdict(card).items() if name in STAMPED}
    helper.set_model_props(
        model, {"model": card.id, TEMPERATURE: str(card.calibrator.temperature), **properties}
    )
    return model.SerializeToString()
