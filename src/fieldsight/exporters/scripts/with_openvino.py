"""The network, in OpenVINO."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino

# Left alone, OpenVINO computes in bf16 or float16 where the processor can, and rounds activations to int8.
AS_JUDGED = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}


def open_network(folder: Path, threads: int) -> Callable[..., dict[str, Any]]:
    # Virtual cores count as cores, and threads are not pinned, as in the other runtimes.
    cores = {"INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
    network = openvino.Core().compile_model(folder / "model.xml", "CPU", AS_JUDGED | cores)
    return lambda *tensors: {
        name: values for port, values in network(list(tensors)).items() for name in port.names
    }
