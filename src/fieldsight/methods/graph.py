"""Writing a fitted head into the backbone's ONNX graph."""

import numpy as np
import onnx

from fieldsight.methods.building import TEMPERATURE, Builder
from fieldsight.methods.kernel_head import Head
from fieldsight.runtime.embedding import Embedded, Projection


def classifier_graph(backbone: bytes, projection: Projection, centres: Embedded, head: Head) -> bytes:
    """`image` in; `logits`, `probabilities`, `embedding` and `novelty` out."""
    model = onnx.load_from_string(backbone)
    del model.graph.output[:]
    build = Builder(model.graph)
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
