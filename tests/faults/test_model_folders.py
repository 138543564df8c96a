"""A model folder that is damaged, or that a stranger made."""

import hashlib
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fieldsight
from fieldsight import FieldsightError

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=["classifier", "detector"])
def folder(request):
    """A small model with today's hashes, beside its project."""
    shutil.copytree(STORED / f"format-2-{request.param}", ".", dirs_exist_ok=True)
    return Path(fieldsight.recalibrate(project="project").folder)


def use(folder):
    """Between them, these read every file of a model."""
    result = fieldsight.recalibrate(project="project", model=folder)
    metrics = fieldsight.test(project="project", model=folder).metrics
    decided = [row | {"model": ""} for row in fieldsight.predict("photos", model=folder)]
    return decided, result.validation.goal, metrics


def rewrite(folder, change):
    """As a stranger would, with a card that vouches for the changed graph."""
    model, card = onnx.load(folder / "model.onnx"), json.loads((folder / "model.json").read_text())
    change(model, card)
    (folder / "model.onnx").write_bytes(content := model.SerializeToString())
    (folder / "model.json").write_text(
        json.dumps(card | {"graph_sha256": hashlib.sha256(content).hexdigest()})
    )


def test_a_changed_byte_is_refused_or_changes_no_answer(folder):
    expected, rng, refused = use(folder), np.random.default_rng(0), 0
    for file in sorted({*folder.iterdir()} - {folder / "report.html", folder / "MODEL_CARD.md"}):
        whole = file.read_bytes()
        places = rng.integers(len(whole), size=3).tolist()
        for content in (
            whole[: places[0]],
            *(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places),
        ):
            file.write_bytes(content)
            try:
                assert use(folder) == expected
            except FieldsightError as error:
                assert "damaged" in str(error) or "Upgrade" in str(error)
                refused += 1
        file.write_bytes(whole)
    assert refused > 10


@pytest.mark.parametrize(("part", "name"), [("calibrator", "temperature"), ("policy", "uncertain_below")])
def test_a_changed_number_in_the_card_is_refused(folder, part, name):
    rewrite(folder, lambda _, card: card[part].update({name: 0.123}))
    with pytest.raises(FieldsightError, match=f"differ in their {part}"):
        fieldsight.load(folder)


@pytest.mark.parametrize("hidden_in", ["initializer", "constant", "branch"])
def test_a_graph_cannot_read_another_file(folder, hidden_in):
    Path("secret").write_bytes(bytes(4))
    tensor = numpy_helper.from_array(np.zeros(1, np.float32), "stolen")
    onnx.external_data_helper.set_external_data(tensor, "secret")
    tensor.ClearField("raw_data")
    constant = helper.make_node("Constant", [], ["stolen"], value=tensor)
    branch = helper.make_node(
        "If", ["c"], ["x"], then_branch=helper.make_graph([], "inner", [], [], [tensor])
    )

    def hide(model, _):
        if hidden_in == "initializer":
            model.graph.initializer.append(tensor)
        else:
            model.graph.node.append(constant if hidden_in == "constant" else branch)

    rewrite(folder, hide)
    for function in (fieldsight.export, fieldsight.profile, fieldsight.recalibrate):
        with pytest.raises(FieldsightError, match="another file"):
            function(model=folder)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda _, card: card.update(id="../../outside"), "plain name"),
        (lambda _, card: card.update(format=3), "model format 3"),
        (lambda _, card: card.update(classes=["good", "good"]), "class twice"),
        (lambda _, card: card["policy"].update(weights=[]), "does not fit its classes"),
        (lambda model, _: setattr(model.graph.node[0], "domain", "ai.onnx.contrib"), "no fieldsight model"),
        (lambda model, _: setattr(model.graph.node[0], "op_type", "Unheard"), "does not run"),
        (lambda model, _: model.graph.ClearField("output"), "outputs"),
    ],
)
def test_what_fieldsight_never_writes_is_refused(folder, change, said):
    rewrite(folder, change)
    with pytest.raises(FieldsightError, match=said):
        fieldsight.predict("photos", model=folder)


def test_no_file_may_be_a_link_out_of_the_folder(folder):
    for file in sorted({*folder.iterdir()} - {folder / "report.html", folder / "MODEL_CARD.md"}):
        file.symlink_to(file.rename("outside").absolute())
        with pytest.raises(FieldsightError, match="leads out"):
            use(folder)
        Path("outside").replace(file)
    Path("link").symlink_to(folder)
    assert fieldsight.load("link").id == folder.name


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_pickle_in_a_model_never_runs(folder):
    for content in ("pickle", "array"):
        for file in folder.glob("*.npz"):
            file.write_bytes(pickle.dumps(Payload()))
            if content == "array":
                np.savez(file, observations=np.array([Payload()]))
        with pytest.raises(FieldsightError, match="damaged"):
            fieldsight.monitor("photos", model=folder)
    assert not Path("ran").exists()
