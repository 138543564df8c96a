"""Whether a model's graph is plain arithmetic that agrees with its card."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from pydantic import TypeAdapter

from fieldsight.runtime.card import STAMPED, Card
from fieldsight.runtime.folder import CARD_FILE, GRAPH_FILE, damaged


def vet(folder: Path, card: Card, graph: bytes) -> None:
    file = folder / GRAPH_FILE
    try:
        model = onnx.load_from_string(graph)
    except DecodeError as error:
        raise damaged(file, "it is not an ONNX graph") from error
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.data_location or part.external_data):
            raise damaged(file, "it reads weights from another file")
        if isinstance(part, onnx.NodeProto) and (
            part.domain not in ("", "ai.onnx") or part.op_type == "Loop"
        ):
            raise damaged(file, f"it holds {part.op_type!r}, which no fieldsight model does")
    if card.is_detector and not card.policy.rules:
        raise damaged(folder / CARD_FILE, "it has no threshold")
    if differing := _differing(model, card):
        raise damaged(folder / CARD_FILE, f"it and {GRAPH_FILE} differ in their {differing}")


def _parts(message: Any) -> Iterator[Message]:
    """Tensors and nodes, at any depth: attributes and functions can hold them too."""
    yield message
    if not isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if isinstance(value, Message) else value:
                    yield from _parts(inner)


def _differing(model: onnx.ModelProto, card: Card) -> str | None:
    """The graph repeats all that decides, under its hash. So a changed digit in the card is found."""
    stamps = {entry.key: entry.value for entry in model.metadata_props}
    if stamps.get("temperature") != str(card.calibrator.temperature):
        return "calibrator"
    for name in filter(stamps.__contains__, STAMPED):  # format 1 has only some
        own = getattr(card, name)
        try:
            if TypeAdapter(type(own)).validate_python(json.loads(stamps[name])) != own:
                return name
        except (ValueError, RecursionError):
            return name
    shapes = {
        value.name: [side.dim_value for side in value.type.tensor_type.shape.dim[1:]]
        for value in (*model.graph.input, *model.graph.output)
    }
    if shapes.get("image") != [card.preprocess.height, card.preprocess.width, 3]:
        return "input size"
    if shapes.get("score" if card.is_detector else "logits") != (
        [] if card.is_detector else [len(card.classes)]
    ):
        return "outputs"
    return None
