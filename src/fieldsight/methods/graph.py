"""Writing a fitted head into the backbone's ONNX graph."""

import numpy as np
import onnx

from fieldsight.methods.building import TEMPERATURE, Builder
from fieldsight.methods.kernel_head import Head
from fieldsight.runtime.embedding import Embedded, Projection

BLANK = 1000  # added to the novelty of a frame that shows nothing; other images score about 1


def classifier_graph(backbone: bytes, projection: Projection, centres: Embedded, head: Head) -> bytes:
    """`image` in; `logits`, `probabilities`, `embedding` and `novelty` out."""
    model = onnx.load_from_string(backbone)
    del model.graph.output[:]
    build = Builder(model.graph)
    standard, norms, distances = _distances(build, projection, centres, "embedding")
    telling = distances
    if projection.telling and centres.telling:
        telling = _distances(build, projection.telling, centres.telling)[2]
        if centres.telling.reach is not None:
            telling = build.node("Mul", telling, 1 / centres.telling.reach)
    if blanks := projection.blanks:
        offsets = Embedded.exactly(blanks.points).norms - blanks.radii
        outside = build.node("Add", build.node("Gemm", standard, -2 * blanks.points.T, offsets), norms)
        # A steep ramp in place of a comparison, which not every export format has.
        blank = build.node("Clip", build.node("Mul", _least(build, outside), -1e3 * BLANK), 0, BLANK)
        build.node("Add", _least(build, telling), blank, name="novelty")
    else:
        _least(build, telling, "novelty")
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


def _distances(
    build: Builder, projection: Projection, centres: Embedded, name: str | None = None
) -> tuple[str, str, str]:
    """The standardised features, their squared norm, and the squared distance to each centre."""
    standard = build.node("Mul", build.node("Sub", "features", projection.mean), projection.scale)
    factors = (
        (standard, projection.axes) if projection.shortcut is None else ("embedding", projection.shortcut)
    )
    points = build.node("MatMul", *factors, name=name)
    norms = build.node(
        "ReduceSum", build.node("Mul", standard, standard), build.constant([1], dtype=np.int64)
    )
    products = build.node("Gemm", points, -2 * centres.points.T, centres.norms)
    return standard, norms, build.node("Add", products, norms)


def _least(build: Builder, values: str, name: str | None = None) -> str:
    return build.node("ReduceMin", values, build.constant([1], dtype=np.int64), keepdims=0, name=name)
