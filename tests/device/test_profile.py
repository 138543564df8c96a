import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graphs_by_hand import graph_of
from helpers import kinds, photo, save

import fieldsight
from fieldsight import FieldsightError
from fieldsight.graphs.cost import estimated_ms


def counted(model, **options):
    onnx.save(model, "net.onnx")
    return fieldsight.profile("net.onnx", seconds=0, **options)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("size", "inputs", "outputs", "standard", "separable", "saving"),
    [
        (112, 32, 64, 231.2, 29.3, 7.9),
        (56, 128, 128, 462.4, 55.0, 8.4),
        (14, 512, 512, 462.4, 52.3, 8.8),
        (7, 1024, 1024, 462.4, 51.8, 8.9),
    ],
)
def test_what_a_separable_convolution_saves(size, inputs, outputs, standard, separable, saving):
    shape = (1, inputs, size, size)
    whole = counted(graph_of(shape, "out = Conv <pads=[1,1,1,1]> (image, w)", w=ones(outputs, inputs, 3, 3)))
    body = f"d = Conv <group={inputs}, pads=[1,1,1,1]> (image, w) r = Relu (d) out = Conv (r, p)"
    split = counted(graph_of(shape, body, w=ones(inputs, 1, 3, 3), p=ones(outputs, inputs, 1, 1)))
    assert (round(whole.macs / 1e6, 1), round(split.macs / 1e6, 1)) == (standard, separable)
    assert (split.layers[0].standard_macs, split.layers[0].separable_macs) == (whole.macs, split.macs)
    assert round(whole.macs / split.macs, 1) == saving
    assert (whole.parameters, split.parameters) == (9 * inputs * outputs, 9 * inputs + inputs * outputs)


@pytest.mark.parametrize(
    ("name", "gmacs", "millions"),
    [
        ("resnet50", 4.1, 25.56),
        ("mobilenetv2_100", 0.30, 3.50),
        ("efficientnet_b0", 0.39, 5.29),
        ("deit_tiny_patch16_224", 1.26, 5.72),
    ],
)
def test_published_costs(name, gmacs, millions):
    result = fieldsight.profile(name, seconds=0, device_gmacs=200, utilization=0.3)
    assert result.macs == pytest.approx(gmacs * 1e9, rel=0.03)
    assert result.estimated_ms == pytest.approx(gmacs / 0.06, rel=0.03)
    assert round(result.parameters / 1e6, 2) == millions
    attention = sum(layer.macs for layer in result.layers if layer.kind == "attention")
    assert attention == (12 * 2 * 197**2 * 192 if "deit" in name else 0)


def test_estimates():
    assert [round(estimated_ms(g * 1e9, 200, 0.3), 1) for g in (4.1, 0.30, 0.39, 17.6)] == [
        68.3,
        5.0,
        6.5,
        293.3,
    ]


def test_other_ways_to_write_a_product():
    body = 'u = ConvTranspose <strides=[2,2]> (image, w) out = Einsum <equation="bcij,bckj->bcik"> (u, u)'
    result = counted(graph_of(("n", 3, "h", "w"), body, w=ones(3, 5, 2, 2)), size=10)
    assert [layer.macs for layer in result.layers] == [10 * 10 * 3 * 5 * 4, 5 * 20**3]


def test_work_that_is_not_counted_is_named():
    assert kinds(counted(graph_of((1, 8), "out = com.microsoft.Gelu (image)"))) == ["not_counted"]


def test_every_runtime_and_precision_is_timed(tmp_path):
    onnx.save(
        graph_of(("n", 8, 32, 32), "c = Conv (image, w) out = Relu (c)", w=ones(8, 8, 3, 3)), "net.onnx"
    )
    result = fieldsight.profile("net.onnx", seconds=0.01, threads=1, image=save(photo(0), tmp_path / "a.png"))
    rows = {(row.runtime, row.precision) for row in result.measured}
    assert rows == {(r, p) for r in ("onnxruntime", "openvino", "litert") for p in ("fp32", "int8")}
    assert all(0 < row.median_ms <= row.p99_ms and row.runs >= 5 for row in result.measured)
    assert result.image == "a.png (96x96)" and result.decode_ms > 0 and result.preprocess_ms > 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs a way to limit cores")
def test_a_model_is_profiled_on_one_core_with_no_extras(fitted_once):
    script = (
        "import os, sys; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "sys.modules.update(dict.fromkeys(['torch', 'timm', 'openvino', 'ai_edge_litert']));"
        "from fieldsight.cli import main; main()"
    )
    arguments = ["profile", "--model", fitted_once.folder, "--seconds", "0.02", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    rows = json.loads(done.stdout)["measured"]
    assert [(r["runtime"], r["precision"], r["threads"]) for r in rows] == [
        ("onnxruntime", "fp32", 1),
        ("onnxruntime", "int8", 1),
    ]
    assert "onnxruntime  fp32" in done.stderr


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet5o", {}, "nearest names are .*resnet50"),
        ("gone.onnx", {}, "no file gone.onnx"),
        ("page.onnx", {}, "not a whole ONNX model"),
        ("empty.onnx", {}, "no operators"),
        ("net.onnx", {"size": 64}, "fixed at"),
        ("net.onnx", {"size": 10**6}, "--size"),
        ("net.onnx", {"device_gmacs": 0}, "--device-gmacs"),
        ("net.onnx", {"device_gmacs": 1, "utilization": 30}, "--utilization"),
        ("net.onnx", {"utilization": 0.3}, "--device-gmacs"),
        ("net.onnx", {"runtime": "tpu"}, "--runtime"),
        ("net.onnx", {"threads": 0}, "--threads"),
        (None, {}, "no model in"),
    ],
)
def test_bad_input(name, options, message, tmp_path):
    onnx.save(graph_of((1, 8), "out = Relu (image)"), "net.onnx")
    (tmp_path / "page.onnx").write_text("<html>Not found</html>")
    (tmp_path / "empty.onnx").touch()
    with pytest.raises(FieldsightError, match=message):
        fieldsight.profile(name, **{"threads": 1} | options)
