"""The network, in LiteRT."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter


def open_network(folder: Path, threads: int) -> Callable[..., dict[str, Any]]:
    runner = Interpreter(
        model_content=(folder / "model.tflite").read_bytes(), num_threads=threads
    ).get_signature_runner()
    (name,) = runner.get_input_details()
    return lambda images: runner(**{name: images})
