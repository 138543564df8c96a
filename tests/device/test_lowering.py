"""Each operator, written for LiteRT and Core ML, against ONNX Runtime."""

import numpy as np
import pytest
from graphs_by_hand import graph_of, run_coreml

from fieldsight import FieldsightError
from fieldsight.exporters.targets import TARGETS
from fieldsight.graphs.quantise import Quantiser
from fieldsight.runtime.session import Session

SHAPE = ("batch", 4, 9, 8)
RNG = np.random.default_rng(0)
CONSTANTS = {
    "w": RNG.normal(size=(6, 4, 3, 3)),
    "grouped": RNG.normal(size=(6, 2, 3, 1)),
    "depthwise": RNG.normal(size=(8, 1, 3, 3)),
    "b": RNG.normal(size=6),
    "four": RNG.uniform(0.5, 2, 4),
    "eight": RNG.normal(size=8),
    "matrix": RNG.normal(size=(8, 6)),
    "halved": RNG.normal(size=(6, 288)).astype(np.float16),
    "table": RNG.normal(size=(9, 2)),
    "zero": 0.0,
    "half": 0.5,
    "one": [1],
    "two": [2],
    "three": [3],
    "far": [99],
    "pads": [0, 0, 1, 2, 0, 0, 0, 1],
    "twice": [1.0, 1.0, 2.0, 2.0],
    "picks": [[-1, 0], [2, 2]],
}
CASES = {
    "strided": "out = Conv <strides=[2,2], pads=[1,1,1,1]> (image, w, b)",
    "dilated": "out = Conv <dilations=[2,1], pads=[2,1,2,1]> (image, w)",
    "grouped": "out = Conv <group=2, strides=[1,2], pads=[0,0,2,0]> (image, grouped, b)",
    "depthwise": "out = Conv <group=4, pads=[1,1,1,1]> (image, depthwise)",
    "max pool": "out = MaxPool <kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0], ceil_mode=1> (image)",
    "average": "out = AveragePool <kernel_shape=[4,3], strides=[2,1], pads=[1,1,1,1]> (image)",
    "average with padding": "out = AveragePool <kernel_shape=[3,3], pads=[1,1,1,1], "
    "count_include_pad=1> (image)",
    "gate": "m = GlobalAveragePool (image) g = HardSigmoid (m) p = GlobalMaxPool (image) s = Mul (g, "
    "image) out = Sub (s, p)",
    "activations": "a = HardSwish (image) c = Clip (a, zero, half) l = LeakyRelu <alpha=0.1> (image) t "
    "= Tanh (l) e = Erf (image) out = Max (c, t, e)",
    "arithmetic": "a = Abs (image) p = Pow (a, half) e = Exp (p) r = Reciprocal (e) l = Log (r) n = "
    "Neg (l) out = Sqrt (n)",
    "norms": "n = BatchNormalization (image, four, four, four, four) out = LayerNormalization (n, "
    "eight, eight)",
    "linear resize": 'out = Resize <mode="linear"> (image, , twice)',
    "nearest resize": 'out = Resize <mode="nearest", coordinate_transformation_mode="asymmetric", '
    'nearest_mode="floor"> (image, , twice)',
    "tiles": "p = Pad (image, pads, half) s = Slice (p, one, far, three, two) x, y = Split <axis=1, "
    "num_outputs=2> (s) out = Concat <axis=-1> (y, x)",
    "attention": "t = Transpose <perm=[0,1,3,2]> (image) m = MatMul (image, t) s = Softmax <axis=2> "
    "(m) v = MatMul (s, image) out = MatMul (v, matrix)",
    "float16": "f = Flatten (image) h = Cast <to=1> (halved) out = Gemm <transB=1> (f, h, b)",
    "least": "t = Transpose <perm=[0,2,3,1]> (image) m = ReduceMin <keepdims=0> (t, one) v, i = TopK "
    "<axis=1, largest=0> (m, three) f = Cast <to=1> (i) out = Add (v, f)",
    "look-up": "i = ArgMin <axis=2, keepdims=0> (image) out = Gather (table, i)",
    "gather": "s = ReduceSum (image, one) out = Gather <axis=2> (s, picks)",
}


def images(count):
    return np.random.default_rng(count).normal(size=(count, *SHAPE[1:])).astype(np.float32)


@pytest.mark.parametrize("case", CASES)
def test_operators_compute_what_onnx_says(case, tmp_path):
    graph = graph_of(SHAPE, CASES[case], **CONSTANTS).SerializeToString()
    (expected,) = Session(graph, ["out"]).run(images(3))
    for name in ("litert", "coreml"):
        TARGETS[name].write(graph, images(1), tmp_path)
    in_litert = TARGETS["litert"].open(tmp_path, 1)(images(3))["out"]
    in_coreml = run_coreml(tmp_path / "model.mlpackage", images(3)[0])["out"]
    np.testing.assert_allclose(in_litert, expected, atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(in_coreml, expected[:1], atol=1e-4, rtol=1e-4)


def test_a_class_token_follows_the_batch(tmp_path):
    body = (
        "n = Shape <end=1> (image) s = Concat <axis=0> (n, one, one, one) t = Expand (token, s) out = "
        "Concat <axis=2> (t, image)"
    )
    graph = graph_of(SHAPE, body, one=[1], token=RNG.normal(size=(1, 4, 1, 8))).SerializeToString()
    TARGETS["litert"].write(graph, images(1), tmp_path)
    found = TARGETS["litert"].open(tmp_path, 1)(images(3))["out"]
    np.testing.assert_array_equal(found, Session(graph, ["out"]).run(images(3))[0])


@pytest.mark.parametrize("activation", ["Relu (c)", "Clip (c, zero, six)", "HardSwish (c)", "Mul (c, s)"])
def test_int8_layers_stay_int8_and_agree(activation, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    gate = "s = Sigmoid (c)" if "s)" in activation else ""
    body = (
        f"x = Neg (image) c = Conv <pads=[1,1,1,1]> (x, w, b) {gate} a = {activation} d = Conv <group=6, "
        "pads=[1,1,1,1]> (a, d6) sum = Add (a, d) out = GlobalAveragePool (sum)"
    )
    graph = graph_of(SHAPE, body, **CONSTANTS, six=6.0, d6=RNG.normal(size=(6, 1, 3, 3))).SerializeToString()
    rounded = Quantiser(graph, list(images(40))).graph(1)
    exact, expected = (Session(each, ["out"]).run(images(40)[:3])[0] for each in (graph, rounded))
    for name in ("litert", "coreml"):
        TARGETS[name].write(rounded, images(1), tmp_path)
    level = np.abs(exact).max() / 100
    np.testing.assert_allclose(expected, exact, atol=3 * level)
    np.testing.assert_allclose(
        TARGETS["litert"].open(tmp_path, 1)(images(40)[:3])["out"], expected, atol=2 * level
    )
    np.testing.assert_allclose(
        run_coreml(tmp_path / "model.mlpackage", images(40)[0])["out"], expected[:1], atol=2 * level
    )
    interpreter = Interpreter(str(tmp_path / "model.tflite"))
    types = {tensor["index"]: tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    convolutions = [op for op in interpreter._get_ops_details() if "CONV" in op["op_name"]]
    assert [types[op["outputs"][0]] for op in convolutions] == [np.int8] * 2


@pytest.mark.parametrize("target", ["litert", "coreml"])
def test_a_form_that_would_be_written_wrongly_is_refused(target, tmp_path):
    graph = graph_of(SHAPE, 'out = Resize <mode="cubic"> (image, , twice)', **CONSTANTS)
    with pytest.raises(FieldsightError, match="operator Resize in mode cubic"):
        TARGETS[target].write(graph.SerializeToString(), images(1), tmp_path)
