"""Rewriting a graph node by node."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fieldsight.graphs.tracing import Array, input_names


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, Array] = {}

    def constant(self, name: str, values: Array | np.generic) -> str:
        """Add a constant, or replace the one of that name."""
        self._constants[name] = np.asarray(values)
        return name

    def add(self, operator: str, output: str, *inputs: str | Array | np.generic, **settings: Any) -> str:
        """Inputs are tensors' names, or values."""
        names = [
            value if isinstance(value, str) else self.constant(f"{output}/{place}", value)
            for place, value in enumerate(inputs)
        ]
        self.nodes.append(helper.make_node(operator, names, [output], f"{output}/{operator}", **settings))
        return output

    def serialised(self, model: onnx.ModelProto) -> bytes:
        """The model with the written nodes in place of its own, less whatever no output needs."""
        graph, added = model.graph, self._constants
        needed, kept = {output.name for output in graph.output}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(node.input)
        constants = [
            tensor for tensor in graph.initializer if tensor.name in needed and tensor.name not in added
        ]
        constants += [
            numpy_helper.from_array(values, name) for name, values in added.items() if name in needed
        ]
        names = input_names(model)
        inputs = [entry for entry in graph.input if entry.name in names]
        rewritten = helper.make_model(
            helper.make_graph(kept[::-1], graph.name, inputs, graph.output, constants),
            ir_version=max(model.ir_version, 4),  # before that, weights had to be inputs
            opset_imports=model.opset_import,
        )
        rewritten.metadata_props.extend(model.metadata_props)
        return rewritten.SerializeToString()
