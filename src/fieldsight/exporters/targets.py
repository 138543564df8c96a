"""The formats that a model is exported to, and what each needs."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fieldsight.errors import FieldsightError, needing
from fieldsight.graphs.tracing import Array


@dataclass(frozen=True)
class Target:
    name: str  # also of its module here, of its script, and of the extra that holds its converter
    title: str
    packages: tuple[str, ...]  # that its bundle runs on

    def write(self, graph: bytes, example: Array, folder: Path) -> None:
        with needing(self.name):
            converter = import_module(f"fieldsight.exporters.{self.name}")
        converter.write(graph, example, folder)

    def open(self, folder: Path, threads: int) -> Callable[..., dict[str, Any]]:
        return import_module(f"fieldsight.exporters.scripts.with_{self.name}").open_network(folder, threads)

    def lacks(self) -> str | None:
        """What this machine would need in order to run it."""
        if self.name == "coreml" and sys.platform != "darwin":
            return "macOS"
        if self.name == "tensorrt" and not (
            shutil.which("nvidia-smi") and all(map(find_spec, self.packages))
        ):
            return "an NVIDIA GPU, and pip install tensorrt polygraphy"
        return None


TARGETS = {
    target.name: target
    for target in (
        Target("onnx", "ONNX Runtime", ("onnxruntime",)),
        Target("openvino", "OpenVINO", ("openvino",)),
        Target("litert", "LiteRT", ("ai-edge-litert",)),
        Target("coreml", "Core ML", ("coremltools",)),
        Target("tensorrt", "TensorRT", ("tensorrt", "polygraphy")),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise FieldsightError(f'--to takes one of {", ".join(TARGETS)}, not "{name}".')
    return TARGETS[name]
