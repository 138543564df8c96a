"""A graph's time for one input in each runtime that runs on a CPU."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fieldsight.exporters.targets import TARGETS
from fieldsight.graphs.tracing import Array
from fieldsight.progress import announce
from fieldsight.runtime.session import times_ms

# Each runtime, with the target that it runs and the module that holds it.
RUNTIMES = {
    "onnxruntime": ("onnx", "onnxruntime"),
    "openvino": ("openvino", "openvino"),
    "litert": ("litert", "ai_edge_litert"),
}


@dataclass(frozen=True)
class Timing:
    runtime: str
    precision: str
    threads: int
    median_ms: float
    p99_ms: float  # with under 100 runs, the slowest
    runs: int


def installed_runtimes() -> list[str]:
    return [name for name, (_, module) in RUNTIMES.items() if find_spec(module)]


def timings(
    graph: bytes,
    inputs: Sequence[Array],
    runtime: str,
    precision: str,
    threads: Sequence[int],
    seconds: float,
) -> Iterator[Timing]:
    """The graph runs as its exported bundle would run it."""
    target = TARGETS[RUNTIMES[runtime][0]]
    announce(f"Timing {precision} in {target.title}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        target.write(graph, inputs[0], Path(folder))
        for count in threads:
            times = times_ms(partial(target.open(Path(folder), count), *inputs), seconds)
            median, p99 = np.median(times), np.quantile(times, 0.99, method="higher")
            yield Timing(runtime, precision, count, round(float(median), 3), round(float(p99), 3), len(times))
