"""int8, pruning and the family of scaled networks."""

import copy

import numpy as np
import onnx
import pytest
import timm
import torch
from graphs_by_hand import graph_of
from helpers import kinds, message, photo

import fieldsight
from fieldsight import FieldsightError
from fieldsight.graphs.quantise import Quantiser, quantised
from fieldsight.methods import trials
from fieldsight.nets import family, recovery
from fieldsight.nets.catalogue import CATALOGUE, DEFAULT_BACKBONE, Backbone, backbone_graph
from fieldsight.nets.export import pooled_graph
from fieldsight.runtime.session import Session


def photos(size, count, start=0):
    return [photo(start + seed, ("good", "spot", "crack")[seed % 3], (size, size)) for seed in range(count)]


def output(graph, images, name="features"):
    return Session(graph, [name]).run(np.array(images))[0]


def macs(graph, tmp_path):
    (tmp_path / "net.onnx").write_bytes(graph)
    return fieldsight.profile("net.onnx", seconds=0).macs


def test_an_int8_model_is_int8_and_as_good(int8_once, model):
    rounded = fieldsight.load(int8_once)
    assert rounded.card.precision == "int8" and len(rounded.graph) < len(model.graph) / 2
    assert (
        sum(node.op_type == "QuantizeLinear" for node in onnx.load_from_string(rounded.graph).graph.node) > 5
    )
    new = photos(96, 30, start=500)
    ours = rounded.predict(new)
    assert np.mean(np.array(ours.predicted) == model.predict(new).predicted) > 0.9
    np.testing.assert_allclose(rounded.predict(new[3]).probabilities[0], ours.probabilities[3], atol=1e-3)


def test_int8_that_loses_a_point_is_not_shipped(fitted, monkeypatch):
    def ruined(graph, images):
        model = onnx.load_from_string(graph)
        stem = next(tensor for tensor in model.graph.initializer if tuple(tensor.dims) == (32, 3, 3, 3))
        stem.raw_data = bytes(len(stem.raw_data))
        yield model.SerializeToString()

    monkeypatch.setattr(trials, "ever_more_careful", ruined)
    result = fieldsight.fit(precision="int8")
    assert result.precision == "fp32" and "so the model is in fp32" in message(result, "int8_refused")


def test_a_weak_channel_survives_beside_a_strong_one():
    strengths = np.array([1, 1, 1, 0.01])
    body = "x = Neg (image) c = Conv (x, w) r = Relu (c) out = Conv <group=4> (r, d)"
    weights = {"w": np.diag(strengths)[:, :, None, None], "d": (1 / strengths).reshape(4, 1, 1, 1)}
    graph = graph_of(("batch", 4, 8, 8), body, **weights).SerializeToString()
    images = list(np.random.default_rng(0).uniform(-1, 1, (8, 4, 8, 8)).astype(np.float32))
    rounded = Quantiser(graph, images).graph(1)
    # One scale for the whole tensor would leave it under three levels, and errors of 0.2.
    assert 0 < np.abs(output(rounded, images, "out") - output(graph, images, "out")).max() < 0.03


def test_efficientnet_keeps_its_features_in_int8():
    graph, new = backbone_graph(Backbone("efficientnet_b0.ra_in1k", 96)), photos(96, 12, start=100)
    rounded = quantised(graph, photos(96, 32))
    exact, found = output(graph, new), output(rounded, new)
    assert len(rounded) < len(graph) / 2 and (found - exact).var(axis=0).sum() < 0.1 * exact.var(axis=0).sum()


def test_pruning_makes_up_for_channels_that_repeat_others():
    torch.manual_seed(0)
    network = timm.create_model("test_resnet").eval()
    block = family.stages(network)[1][0]
    with torch.no_grad():
        block.conv1.weight[32:] = block.conv1.weight[:16]
        for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.weight.fill_(1)
    whole, images = copy.deepcopy(network), torch.randn(16, 3, 64, 64)
    family.make_narrower(network, 2 / 3, [images])
    assert block.conv1.out_channels == block.conv2.in_channels == 32
    with torch.no_grad():
        before, after = (
            net.forward_intermediates(images, indices=[2], intermediates_only=True)[0]
            for net in (whole, network)
        )
    assert (after - before).std() < 0.02 * before.std()


@pytest.mark.parametrize("name", ["mobilenetv3_small_100", "deit_tiny_distilled_patch16_224"])
def test_relatives_are_cheaper(name, tmp_path):
    torch.manual_seed(0)
    whole = timm.create_model(name, **({"img_size": 64, "depth": 4} if "deit" in name else {})).eval()
    shallow, narrow = copy.deepcopy(whole), copy.deepcopy(whole)
    family.make_shallower(shallow, 0.5)
    family.make_narrower(narrow, 0.5, [torch.randn(4, 3, 64, 64)])
    full, *relatives = (
        macs(pooled_graph(network, 64, None, 7000), tmp_path) for network in (whole, shallow, narrow)
    )
    assert all(0.3 * full < cost < 0.85 * full for cost in relatives)


def test_recovery_is_seeded_and_brings_the_student_closer(monkeypatch):
    monkeypatch.setattr(recovery, "STEPS", 25)
    losses, loss = [], recovery._loss
    monkeypatch.setattr(recovery, "_loss", lambda *given: losses.append(loss(*given)) or losses[-1])
    backbone, images = Backbone(DEFAULT_BACKBONE, 64, depth=0.5, lean=True), photos(64, 24)
    first, again, other = (
        output(recovery.export_scaled(backbone, images, seed), images) for seed in (1, 1, 2)
    )
    before, after = losses[-2:]
    assert after < 0.7 * before
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_fit_prunes(fitted, monkeypatch):
    monkeypatch.setattr(recovery, "STEPS", 3)
    result = fieldsight.fit(prune=0.5)
    whole, pruned = (fieldsight.profile(model, seconds=0).macs for model in (fitted.model, result.model))
    assert pruned < 0.8 * whole and result.validation.metrics["accuracy"].value > 0.8
    assert fieldsight.load(result.folder).card.training.choices["width"] == 0.5 and "int8" not in kinds(
        result
    )


def test_the_catalogue_is_apache_licensed():
    assert {timm.models.get_pretrained_cfg(entry.name).license for entry in CATALOGUE} == {"apache-2.0"}


@pytest.mark.parametrize(
    "option", [{"prune": 1}, {"prune": -0.1}, {"prune": float("nan")}, {"precision": "int4"}, {"latency": 0}]
)
def test_bad_options(option, fitted):
    for command in (fieldsight.fit, fieldsight.search):
        with pytest.raises(FieldsightError, match=f"--{next(iter(option))} takes"):
            command(**option)


def test_a_bare_name_takes_the_weights_of_the_catalogue():
    assert backbone_graph(Backbone("mobilenetv4_conv_small")) == backbone_graph(Backbone())
