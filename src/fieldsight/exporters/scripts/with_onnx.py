"""The network, in ONNX Runtime."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def open_network(folder: Path, threads: int) -> Callable[..., dict[str, Any]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    inputs, outputs = session.get_inputs(), [output.name for output in session.get_outputs()]

    def run(*tensors: Any) -> dict[str, Any]:
        feed = {
            wanted.name: tensor.astype("float32", copy=False) if wanted.type == "tensor(float)" else tensor
            for wanted, tensor in zip(inputs, tensors, strict=True)
        }
        return dict(zip(outputs, session.run(outputs, feed), strict=True))

    return run
