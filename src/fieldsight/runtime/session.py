"""Running an ONNX graph on images, in threads that overlap decoding with inference."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# ONNX Runtime reads this once, as it loads; it then creates no uploader, event or device id.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from fieldsight.arrays import Floats, Pixels
from fieldsight.errors import UnreadableImageError
from fieldsight.images.decode import ImageSource
from fieldsight.images.preprocess import Preprocess
from fieldsight.parallel import batched, map_ordered

onnxruntime.disable_telemetry_events()  # Windows has a second channel, which ignores the variable

BATCH = 8  # spreads the cost of reading the head's weights; 16 is barely faster


@dataclass(frozen=True)
class Batch:
    sources: Sequence[ImageSource]
    problems: dict[int, str]  # why an image is unreadable, by its position in the batch
    outputs: list[Floats]  # one row per source; NaN where it is unreadable


class Session:
    """One graph, which any number of threads may run at once, each on one core."""

    def __init__(self, graph: bytes, outputs: Sequence[str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._outputs = list(outputs)

    def run(self, images: Pixels) -> list[Floats]:
        return self._session.run(self._outputs, {"image": images})

    def run_sources(
        self, sources: Iterable[ImageSource], preprocess: Preprocess, max_megapixels: float
    ) -> Iterator[Batch]:
        def run_batch(batch: list[ImageSource]) -> Batch:
            images = np.zeros((len(batch), preprocess.height, preprocess.width, 3), np.uint8)
            problems = {}
            for place, source in enumerate(batch):
                try:
                    images[place] = preprocess(source, max_megapixels)
                except UnreadableImageError as error:
                    problems[place] = str(error)
            outputs = self.run(images)
            for values in outputs if problems else ():
                values[list(problems)] = np.nan
            return Batch(batch, problems, outputs)

        return map_ordered(run_batch, batched(sources, BATCH))
