"""Running an ONNX graph on images, in threads that overlap decoding with inference."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

# ONNX Runtime reads this once, as it loads; it then creates no uploader, event or device id.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from fieldsight.arrays import Floats, Pixels
from fieldsight.errors import FieldsightError
from fieldsight.parallel import usable_cores

onnxruntime.disable_telemetry_events()  # Windows has a second channel, which ignores the variable

WARM_UP_RUNS, TIMED_RUNS, TIMED_SECONDS = 3, 15, 0.15
MOST_THREADS = 4  # for one image; a mobile network's layers are too small to share more widely


class Session:
    """One graph, which any number of threads may run at once, each on one core."""

    def __init__(self, graph: bytes, outputs: Sequence[str]) -> None:
        self._graph = graph
        self._outputs = list(outputs)
        self._by_threads: dict[int, onnxruntime.InferenceSession] = {}
        self._opening = threading.Lock()

    def __reduce__(self) -> tuple[type["Session"], tuple[bytes, list[str]]]:
        return Session, (self._graph, self._outputs)

    def run(self, images: Pixels, *, alone: bool = False) -> list[Floats]:
        """With `alone`, no other work is waiting, so this call takes several cores."""
        threads = min(usable_cores(), MOST_THREADS) if alone else 1
        return self._run(threads, {"image": images})

    def feed(self, inputs: Mapping[str, Floats]) -> list[Floats]:
        """For a part of a graph, whose inputs are not images."""
        return self._run(1, inputs)

    def latency(self, image: Pixels) -> float:
        return median_ms(lambda: self.run(image[None], alone=True))

    def _run(self, threads: int, inputs: Mapping[str, Floats | Pixels]) -> list[Floats]:
        try:
            return self._opened(threads).run(self._outputs, inputs)
        except Exception as error:  # the runtime's errors have no base class of their own
            raise FieldsightError(f"The model's graph does not run: {str(error)[:300]}") from error

    def _opened(self, threads: int) -> onnxruntime.InferenceSession:
        with self._opening:
            if threads not in self._by_threads:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                options.log_severity_level = 3
                # Only this format is vetted; the runtime would otherwise guess from a few bytes.
                options.add_session_config_entry("session.load_model_format", "ONNX")
                # Idle threads would otherwise spin on, and take a core from decoding.
                options.add_session_config_entry("session.force_spinning_stop", "1")
                self._by_threads[threads] = onnxruntime.InferenceSession(
                    self._graph, options, providers=["CPUExecutionProvider"]
                )
            return self._by_threads[threads]


def times_ms(work: Callable[[], object], seconds: float = TIMED_SECONDS) -> list[float]:
    """Of repeated calls, after a warm-up that outlasts other libraries' spinning threads."""
    for least_runs, least_seconds in ((WARM_UP_RUNS, TIMED_SECONDS), (TIMED_RUNS, seconds)):
        marks = [time.perf_counter()]
        while len(marks) <= least_runs or marks[-1] - marks[0] < least_seconds:
            work()
            marks.append(time.perf_counter())
    return (1000 * np.diff(marks)).tolist()


def median_ms(work: Callable[[], object]) -> float:
    return round(float(np.median(times_ms(work))), 2)
