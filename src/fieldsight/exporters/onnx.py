"""The judged graph itself."""

from pathlib import Path

from fieldsight.graphs.tracing import Array


def write(graph: bytes, example: Array, folder: Path) -> None:
    (folder / "model.onnx").write_bytes(graph)
