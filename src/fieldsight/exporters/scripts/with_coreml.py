"""The network, in Core ML. It needs macOS 14 or newer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import coremltools
import numpy as np


def open_network(folder: Path, threads: int) -> Callable[..., dict[str, Any]]:
    """Core ML chooses its own threads. The package takes one image at a time."""
    network = coremltools.models.MLModel(str(folder / "model.mlpackage"))

    def run(images: Any) -> dict[str, Any]:
        each = [network.predict({"image": image[None].astype(np.float32)}) for image in images]
        return {name: np.concatenate([outputs[name] for outputs in each]) for name in each[0]}

    return run
