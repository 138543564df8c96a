import hashlib
import json
import math
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from graphs_by_hand import run_coreml
from helpers import DATA, command, command_json, kinds, make_folder, needs_data, photo, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fieldsight
from fieldsight import FieldsightError
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.policy import Policy, Rule
from fieldsight.exporters import bundle
from fieldsight.exporters.scripts import with_onnx
from fieldsight.exporters.targets import TARGETS
from fieldsight.images.formats import image_files
from fieldsight.methods.blend import Blend
from fieldsight.nets.catalogue import DEFAULT_BACKBONE
from fieldsight.nets.export import traced
from fieldsight.runtime.model import Batch, Model
from fieldsight.runtime.session import Session
from fieldsight.training.tunable import Tunable

RUNNABLE = ("onnx", "openvino", "litert")
TOLERANCE = 1e-3  # in a probability, as docs/devices.md states


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    home = tmp_path_factory.mktemp("detector")
    make_folder(home, {"good": 30})
    return home / "project" / "models" / fieldsight.fit(home / "good", project=home / "project").model


def photos(size=(400, 300), count=8):
    return [photo(900 + seed, ("good", "spot", "crack")[seed % 3], size) for seed in range(count)]


def script_of(model, folder):
    """The functions of run.py, with this model's settings."""
    folder.mkdir(exist_ok=True)
    bundle.write_bundle(model, TARGETS["onnx"], folder, 120)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "network", with_onnx)
        return runpy.run_path(str(folder / "run.py"))


@pytest.mark.parametrize("target", RUNNABLE)
def test_a_bundle_decides_as_we_do(target, fitted_once, model, tmp_path):
    result = fieldsight.export(to=target, output="out", model=fitted_once.folder)
    assert (result.checked, result.agreement, result.fell_short) == (True, 1, False)
    assert result.images == fitted_once.result.splits["validation"].images
    assert result.largest_difference < TOLERANCE and all(Path(file).is_file() for file in result.files)

    inputs = np.array([model.card.preprocess(pixels) for pixels in photos()])
    network, ours = TARGETS[target].open(tmp_path / "out", 1), model.predict(photos()).probabilities
    for batch in (1, 3, 8):
        np.testing.assert_allclose(network(inputs[:batch])["probabilities"], ours[:batch], atol=TOLERANCE)


def test_the_script_runs_without_fieldsight(fitted, tmp_path):
    result = command_json("export", "-o", "far/away")
    assert result["model"] == fitted.model and result["checked"] and result["agreement"] == 1
    paths = [save(photos()[1], tmp_path / "불량 01.jpg"), tmp_path / "missing.png"]
    blocked = (
        "import runpy, sys; sys.modules['fieldsight'] = None; sys.path.insert(0, 'far/away'); "
        "runpy.run_path('far/away/run.py', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", blocked, *paths], capture_output=True, text=True, check=True)
    readable, missing = map(json.loads, done.stdout.splitlines())
    (ours,) = fieldsight.load(fitted.folder).predict(paths[:1])
    assert readable == pytest.approx(ours, abs=TOLERANCE)
    assert (missing["action"], missing["reason"]) == ("review", "unreadable")


@pytest.mark.parametrize("target", RUNNABLE)
def test_a_detector_is_exported(target, detector, tmp_path):
    for place, pixels in enumerate(photos(count=3)):
        save(pixels, tmp_path / "new" / f"{place}.png")
    result = fieldsight.export(to=target, model=detector, images="new", output="out")
    assert (result.checked, result.images, result.agreement) == (True, 3, 1)
    assert result.largest_difference < TOLERANCE


@pytest.mark.parametrize("kind", ["classifier", "int8", "detector"])
def test_the_core_ml_package_holds_the_same_network(kind, fitted_once, int8_once, detector, tmp_path):
    folder = {"classifier": fitted_once.folder, "int8": int8_once, "detector": detector}[kind]
    result, model = fieldsight.export(to="coreml", model=folder, output="out"), fieldsight.load(folder)
    assert result.checked == (sys.platform == "darwin") != ("not_checked" in kinds(result))
    assert result.agreement == (1 if result.checked else None)
    (ours,) = model.run(photos()[1:2])
    theirs = run_coreml(tmp_path / "out" / "model.mlpackage", ours.inputs[0].pixels)
    for name, values in ours.outputs.items():
        np.testing.assert_allclose(
            theirs[name], values, atol=np.abs(values).max() * (0.1 if kind == "int8" else TOLERANCE)
        )


def test_tensorrt_gets_pairs_of_nodes_around_zero(int8_once):
    result = fieldsight.export(to="tensorrt", model=int8_once, output="out")
    assert result.checked == (not TARGETS["tensorrt"].lacks())
    assert (result.agreement if result.checked else result.simulated_agreement) > 0.9
    assert "out/build_engine.py" in result.files
    graph = onnx.load("out/model.onnx")
    onnx.checker.check_model(graph, full_check=True)
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}
    rounding = [node for node in graph.graph.node if node.op_type.endswith("uantizeLinear")]
    assert len(rounding) > 10 and 2 * sum(node.op_type == "QuantizeLinear" for node in rounding) == len(
        rounding
    )
    assert all(
        stored[node.input[2]].dtype == np.int8 and not stored[node.input[2]].any() for node in rounding
    )
    assert graph.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT


@pytest.mark.skipif(bool(TARGETS["tensorrt"].lacks()), reason="needs TensorRT and a GPU")
def test_a_tensorrt_engine_decides_as_we_do(fitted_once, detector):
    for folder in (fitted_once.folder, detector):
        result = fieldsight.export(to="tensorrt", model=folder)
        assert result.checked and result.agreement == 1 and result.largest_difference < TOLERANCE


def odd_files(folder):
    colour, ramp = photos()[1], np.linspace(0, 4095, 300 * 400).reshape(300, 400).astype(np.uint16)
    turned = Image.Exif()
    turned[274] = 6
    yield save(photo(1, size=(1700, 1000)), folder / "turned.jpg", exif=turned)
    yield save(ramp, folder / "deep.png")
    yield save(colour[:, :, 0], folder / "grey.png")
    yield save(np.dstack([colour, colour[:, :, 0]]), folder / "clear.png")
    yield save(photo(2, size=(700, 150)), folder / "wide.png")


@pytest.mark.parametrize(
    "changes",
    [{}, {"keep_aspect": True, "width": 320}, {"region": (5, 9, 290, 130), "value_range": (0, 4095)}],
)
def test_the_script_prepares_the_same_pixels(changes, model, tmp_path):
    preprocess = replace(model.card.preprocess, **changes)
    script = script_of(Model(replace(model.card, preprocess=preprocess), model.graph), tmp_path / "out")
    for path in odd_files(tmp_path):
        np.testing.assert_array_equal(
            script["preprocess"](*script["decode"](path)), preprocess(path), path.name
        )


@needs_data
def test_the_script_reads_every_format(model, tmp_path):
    script = script_of(model, tmp_path / "out")
    for path in image_files(str(DATA / "formats")):
        np.testing.assert_array_equal(
            script["preprocess"](*script["decode"](path)), model.card.preprocess(path), path
        )


def policies(classes, scale):
    labels, numbers = st.integers(0, classes - 1), st.floats(0.01, 0.99)
    rules = st.builds(
        Rule, labels, st.booleans(), st.floats(-scale, scale) | st.sampled_from([math.inf, -math.inf])
    )
    return st.builds(
        Policy,
        weights=st.none() | st.tuples(*[numbers] * classes),
        costs=st.lists(st.tuples(labels, labels, st.floats(2, 9)), max_size=2).map(tuple),
        rules=st.lists(rules, max_size=2).map(tuple),
        otherwise=st.none() | rules,
        uncertain_below=numbers,
        unfamiliar_above=st.none() | numbers,
        near=st.none() | st.just((0.8, 1.2)),
    )


@pytest.mark.parametrize("kind", ["classifier", "detector"])
def test_the_script_follows_any_policy(kind, model, detector, tmp_path):
    model = model if kind == "classifier" else fieldsight.load(detector)
    (sample,) = model.run(photos(count=1))
    rng, count = np.random.default_rng(0), 12
    outputs = {name: np.repeat(values, count, axis=0) for name, values in sample.outputs.items()}
    varied = (
        {"score": 2 * rng.random(count)}
        if model.card.is_detector
        else {"logits": rng.normal(size=(count, 3))}
    )
    batch = Batch([None] * count, [*sample.inputs] * count, outputs | varied | {"novelty": rng.random(count)})
    curves = st.none() | st.just((3.0, -2.5)) if model.card.is_detector else st.none()

    @given(policies(len(model.classes), 1.5), st.floats(0.3, 3), curves)
    def agrees(policy, temperature, curve):
        changed = Model(replace(model.card, policy=policy, calibrator=Calibrator(temperature, curve)), b"")
        script, ours = script_of(changed, tmp_path / "out"), changed.decide(batch)
        for place, row in enumerate(ours):
            theirs = script["decide"]({name: values[place] for name, values in batch.outputs.items()})
            assert theirs == pytest.approx({name: row[name] for name in theirs}, abs=1e-5)

    agrees()


@pytest.fixture
def odd_model(fitted):
    """A stored model with an operator that only ONNX Runtime knows."""
    folder = Path("fieldsight-project", "models", fitted.model)
    graph = onnx.load(folder / "model.onnx")
    node = next(node for node in graph.graph.node if node.op_type == "Relu")
    node.op_type, node.domain = "MurmurHash3", "com.microsoft"
    graph.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(graph, folder / "model.onnx")
    card = json.loads((folder / "model.json").read_text())
    card["graph_sha256"] = hashlib.sha256((folder / "model.onnx").read_bytes()).hexdigest()
    (folder / "model.json").write_text(json.dumps(card))


def test_an_unknown_operator_is_named_and_leaves_nothing(odd_model, tmp_path, monkeypatch):
    monkeypatch.setattr("fieldsight.runtime.vetting._parts", lambda model: ())  # as if a backbone had it
    for target in ("openvino", "litert", "coreml", "tensorrt"):
        with pytest.raises(FieldsightError, match=r"operator \S*MurmurHash3"):
            fieldsight.export(to=target, output="bundles/out")
        assert not list((tmp_path / "bundles").iterdir())


@pytest.mark.parametrize(
    ("target", "package"), [("openvino", "openvino"), ("litert", "ai_edge_litert"), ("coreml", "coremltools")]
)
def test_a_missing_converter_gives_its_command(target, package, fitted_once, monkeypatch):
    for name in (f"fieldsight.exporters.{target}", "fieldsight.exporters.scripts.with_openvino"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(FieldsightError, match=rf'pip install ".\[{target}\]"'):
        fieldsight.export(to=target, model=fitted_once.folder, output="out")
    assert not list(Path().iterdir())


def test_only_an_unchanged_export_is_replaced(fitted):
    Path("fieldsight-project", "models", fitted.model).rename("alone")
    first = fieldsight.export(model="alone", project="none", output="out")
    assert (first.checked, first.agreement, kinds(first)) == (False, None, ["not_checked"])
    fieldsight.export(model="alone", project="none", output="out", to="litert")
    assert not Path("out/model.onnx").exists()
    Path("out/run.py").write_text("# mine")
    for taken in ("out", "photos", "alone", "out/run.py", "."):
        with pytest.raises(FieldsightError, match="-o "):
            fieldsight.export(model="alone", project="none", output=taken)
    assert Path("out/run.py").read_text() == "# mine"
    assert "--to takes" in command("export", "--to", "tflite", status=2).stderr


def test_an_export_that_decides_otherwise_falls_short(fitted_once, monkeypatch):
    write = bundle.write_bundle

    def with_classes_reversed(model, target, folder, limit):
        write(model, target, folder, limit)
        bundle.update_settings(folder, {"classes": model.classes[::-1]})

    monkeypatch.setattr(bundle, "write_bundle", with_classes_reversed)
    result = fieldsight.export(model=fitted_once.folder)
    assert result.fell_short and result.agreement < 0.7 and kinds(result) == ["export_differs"]


def test_a_blend_with_a_fine_tuned_network_is_exported_and_profiled(model, tmp_path):
    torch.manual_seed(0)
    images = np.array([model.card.preprocess(pixels) for pixels in photos(count=3)])
    tuned = traced(
        Tunable(DEFAULT_BACKBONE, images.shape[1], 3, 1), torch.tensor(images), ["image"], ["logits"]
    )
    graph = Blend(0.5, 1, np.zeros(3)).graph(model.graph, tuned)
    (expected,) = Session(graph, ["logits"]).run(images)
    for target in TARGETS.values():
        target.write(graph, images[:1], tmp_path)
    for name in RUNNABLE:  # the last ONNX file written is TensorRT's
        np.testing.assert_allclose(TARGETS[name].open(tmp_path, 1)(images)["logits"], expected, atol=0.01)
    np.testing.assert_allclose(
        run_coreml(tmp_path / "model.mlpackage", images[0])["logits"], expected[:1], atol=0.01
    )
    timed = fieldsight.profile("model.onnx", runtime="onnxruntime", threads=1, seconds=0.001)
    assert [row.precision for row in timed.measured] == ["fp32", "int8"]


def test_a_detector_is_profiled(detector):
    timed = fieldsight.profile(detector, runtime="onnxruntime", threads=1, seconds=0.001)
    assert [row.precision for row in timed.measured] == ["fp32", "int8"] and not {"not_counted"} & {
        *kinds(timed)
    }
