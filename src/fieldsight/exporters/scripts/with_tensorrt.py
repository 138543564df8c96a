"""The network, in TensorRT. Run build_engine.py once on the same GPU first."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from polygraphy.backend.trt import TrtRunner, engine_from_bytes


def open_network(folder: Path, threads: int) -> Callable[..., dict[str, Any]]:
    runner = TrtRunner(engine_from_bytes((folder / "model.engine").read_bytes()))
    runner.activate()
    # The runner reuses its buffers, so copy.
    return lambda images: {
        name: values.copy() for name, values in runner.infer({"image": images.astype("float32")}).items()
    }
