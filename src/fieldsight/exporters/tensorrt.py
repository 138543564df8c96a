"""The ONNX graph that TensorRT builds an engine from, and the script that builds it."""

import shutil
from pathlib import Path

import numpy as np
import onnx

from fieldsight.exporters.lowering import require_known_operators
from fieldsight.graphs.tracing import Array, attributes, trace
from fieldsight.graphs.writing import Writer


def write(graph: bytes, example: Array, folder: Path) -> None:
    """TensorRT takes int8 only as pairs of nodes with zero points of 0, and computes nothing in uint8."""
    model = onnx.load_from_string(graph)
    require_known_operators(model, "TensorRT")
    traced = trace(model, {"image": example})
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    weights = {
        name: node.op_type
        for node in traced.nodes
        if node.op_type in ("Conv", "MatMul", "Gemm")
        for name in node.input
        if name in traced.constants
    }
    writer = Writer()
    for node in model.graph.node:
        name = node.output[0]
        if name in weights:
            values = writer.constant(f"{name}/float", traced.constants[name])
            if (
                node.op_type == "DequantizeLinear"
                and weights[name] == "Conv"
                and traced.constants[name].ndim > 1
            ):
                whole = writer.add(
                    "QuantizeLinear", f"{name}/whole", values, *node.input[1:], **attributes(node)
                )
                writer.add("DequantizeLinear", name, whole, *node.input[1:], **attributes(node))
            else:
                writer.constant(name, traced.constants[name])
            continue
        if node.op_type == "QuantizeLinear":  # its DequantizeLinear shares these constants
            scale, zero_point = (stored[part].item() for part in node.input[1:])
            writer.constant(node.input[1], np.float32(scale * max(zero_point, 255 - zero_point) / 127))
            writer.constant(node.input[2], np.int8(0))
        writer.nodes.append(node)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    (folder / "model.onnx").write_bytes(writer.serialised(model))
    shutil.copy(Path(__file__).with_name("scripts") / "build_engine.py", folder)
