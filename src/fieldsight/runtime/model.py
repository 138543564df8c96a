"""A stored model, ready to decide."""

import hashlib
import math
import os
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from fieldsight.arrays import Floats, Ints
from fieldsight.cache import Cache, user_cache
from fieldsight.errors import UnreadableImageError
from fieldsight.findings import Finding
from fieldsight.images.decode import ImageSource, Picture
from fieldsight.images.files import Fetched, map_files
from fieldsight.images.formats import MAX_MEGAPIXELS
from fieldsight.parallel import batched
from fieldsight.paths import StrPath, printable
from fieldsight.predictions.decisions import (
    AUTO,
    MEASURES,
    REVIEW,
    UNCERTAIN,
    UNFAMILIAR,
    UNREADABLE,
    Predictions,
)
from fieldsight.runtime.card import Card, read_card
from fieldsight.runtime.folder import GRAPH_FILE, read_stored
from fieldsight.runtime.maps import located
from fieldsight.runtime.session import Session, median_ms

if TYPE_CHECKING:
    from fieldsight.runtime.saliency import Saliency

VETTED = "vetted-1"  # a new name whenever vetting grows stricter
BATCH = 8  # spreads the cost of reading the head's weights; 16 is barely faster
BATCH_PIXELS = 400_000  # larger inputs gain nothing from batches, and would take much memory


@dataclass(frozen=True)
class Batch:
    sources: Sequence[ImageSource]
    inputs: Sequence[Picture | str]  # as the network saw each, or why it is unreadable
    outputs: dict[str, Floats]  # by the graph's names, one row per source; NaN where it is unreadable

    @property
    def problems(self) -> dict[int, str]:
        return {place: found for place, found in enumerate(self.inputs) if isinstance(found, str)}


class Model:
    """Immutable, so one loaded model may serve many threads."""

    def __init__(self, card: Card, graph: bytes, folder: Path | None = None) -> None:
        self.card = card
        self.folder = folder
        self.graph = graph
        self._outputs = ("novelty", "embedding", *(("score", "map") if card.is_detector else ("logits",)))
        self._session = Session(graph, self._outputs)

    @property
    def id(self) -> str:
        return self.card.id

    @property
    def classes(self) -> list[str]:
        return list(self.card.classes)

    @property
    def batch_size(self) -> int:
        return max(1, min(BATCH, BATCH_PIXELS // (self.card.preprocess.width * self.card.preprocess.height)))

    @property
    def columns(self) -> list[str]:
        return self.predict([]).columns

    def predict(
        self, images: Iterable[ImageSource] | ImageSource, *, max_megapixels: float = MAX_MEGAPIXELS
    ) -> Predictions:
        """One row for each path, bytes, Pillow image or RGB array. An unreadable one goes to review."""
        is_one_array = isinstance(images, np.ndarray) and images.ndim < 4
        if is_one_array or isinstance(images, str | bytes | os.PathLike | Image.Image):
            images = [images]  # type: ignore[list-item]
        return Predictions.joined(
            self.classes, list(self.stream(images, max_megapixels)) or [self._no_rows()]
        )

    def stream(
        self, images: Iterable[ImageSource], max_megapixels: float = MAX_MEGAPIXELS
    ) -> Iterator[Predictions]:
        """The same rows, a few at a time and in order."""
        return map(self.decide, self.run(images, max_megapixels))

    def run(
        self, images: Iterable[ImageSource], max_megapixels: float = MAX_MEGAPIXELS, *, maps: bool = False
    ) -> Iterator[Batch]:
        """The graph's outputs, before any calibrator or policy."""
        remaining = iter(images)
        first = list(islice(remaining, 2))

        def run_batch(sources: list[ImageSource]) -> Batch:
            batch = self.run_batch(sources, max_megapixels, alone=len(first) == 1, maps=maps)
            return replace(batch, sources=[s.path if isinstance(s, Fetched) else s for s in sources])

        batches = batched(chain(first, remaining), self.batch_size)
        return map(run_batch, batches) if len(first) == 1 else map_files(run_batch, batches)

    def run_batch(
        self, sources: Sequence[ImageSource], max_megapixels: float, *, alone: bool, maps: bool
    ) -> Batch:
        inputs = [self.prepare(source, max_megapixels) for source in sources]
        return self.infer(sources, inputs, alone=alone, maps=maps)

    def prepare(self, source: ImageSource, max_megapixels: float = MAX_MEGAPIXELS) -> Picture | str:
        """The network's input, or why the image is unreadable."""
        try:
            return self.card.preprocess.prepare(source, max_megapixels)
        except UnreadableImageError as error:
            return str(error)

    def infer(
        self,
        sources: Sequence[ImageSource],
        inputs: Sequence[Picture | str],
        *,
        alone: bool = False,
        maps: bool = False,
    ) -> Batch:
        """One run of the graph: on one core, or on several if it is `alone`.

        With `maps`, `map` is sure to be among the outputs.
        """
        preprocess = self.card.preprocess
        images = np.zeros((len(inputs), preprocess.height, preprocess.width, 3), np.uint8)
        for image, found in zip(images, inputs, strict=True):
            if isinstance(found, Picture):
                image[:] = found.pixels
        batch = Batch(
            sources, inputs, dict(zip(self._outputs, self._session.run(images, alone=alone), strict=True))
        )
        if maps and "map" not in batch.outputs:
            labels = self._outcome(batch)[0]
            batch.outputs["map"] = np.array(
                [self._saliency(*pair) for pair in zip(images, labels.tolist(), strict=True)]
            )
        for values in batch.outputs.values():
            values[list(batch.problems)] = np.nan
        return batch

    def measure_latency(self, image: ImageSource, timings: int = 1) -> float:
        """The median milliseconds for one image, from decoded pixels to decision. More timings steady it."""
        return statistics.median(
            median_ms(lambda: next(self.stream([image], math.inf))) for _ in range(timings)
        )

    @cached_property
    def _saliency(self) -> "Saliency":
        from fieldsight.runtime.saliency import Saliency

        return Saliency(self.graph)

    def _outcome(self, batch: Batch) -> tuple[Ints, Floats | None, Floats | None, list[str]]:
        """Each image's class, probabilities, confidence and reason for review."""
        policy, calibrator, score = self.card.policy, self.card.calibrator, batch.outputs.get("score")
        if score is None:
            finite = np.isfinite(batch.outputs["logits"]).all(axis=1)
            probabilities: Floats | None = calibrator.apply(
                np.nan_to_num(batch.outputs["logits"], posinf=0, neginf=0)
            )
        else:
            finite = np.isfinite(score)
            score = np.nan_to_num(score, nan=float(np.finfo(score.dtype).max)).astype(float)
            probabilities = calibrator.of_scores(score)
        choice = policy.choose(probabilities, score, None if score is None else 1)
        confidence = None
        if probabilities is not None:
            probabilities[~finite] = np.nan
            confidence = probabilities[np.arange(len(choice)), choice]
        reasons = np.select(
            [policy.is_unfamiliar(batch.outputs["novelty"]), policy.doubts(confidence, score) | ~finite],
            [UNFAMILIAR, UNCERTAIN],
            "",
        ).tolist()
        return choice, probabilities, confidence, reasons

    def decide(self, batch: Batch) -> Predictions:
        choice, probabilities, confidence, reasons = self._outcome(batch)
        paths = [
            printable(source) if isinstance(source, str | os.PathLike) else None for source in batch.sources
        ]
        findings = []
        for place, problem in batch.problems.items():
            reasons[place] = UNREADABLE
            name = paths[place] or "an image in memory"
            findings.append(Finding(UNREADABLE, f"{name}: {problem}", (name,)))
        return Predictions(
            classes=self.classes,
            path=paths,
            predicted=[
                None if place in batch.problems else self.card.classes[label]
                for place, label in enumerate(choice)
            ],
            confidence=np.full(len(paths), np.nan) if confidence is None else confidence,
            action=[REVIEW if reason else AUTO for reason in reasons],
            reason=reasons,
            model=[self.id] * len(paths),
            probabilities=np.empty((len(paths), 0)) if probabilities is None else probabilities,
            findings=findings,
            measures=self._measures(batch) if self.card.is_detector else {},
        )

    def _measures(self, batch: Batch) -> dict[str, Floats]:
        values = np.full((len(MEASURES), len(batch.inputs)), np.nan)
        for place, (picture, score, heat) in enumerate(
            zip(batch.inputs, batch.outputs["score"], batch.outputs["map"], strict=True)
        ):
            if isinstance(picture, Picture) and np.isfinite(score):
                values[:, place] = score, *located(heat, self.card.preprocess, picture.size)
        return dict(zip(MEASURES, values, strict=True))

    def _no_rows(self) -> Predictions:
        outputs: dict[str, Floats] = {
            name: np.empty((0, len(self.classes)) if name == "logits" else 0) for name in self._outputs
        }
        return self.decide(Batch([], [], outputs))


def read_graph(folder: Path, card: Card) -> bytes:
    """A model is vetted once for each user, since that takes longer than all else before a first decision."""
    graph = read_stored(folder / GRAPH_FILE, card.graph_sha256)
    key, vetted = hashlib.sha256(ascii(card).encode()).hexdigest(), Cache(user_cache(), VETTED)
    if not dict(vetted.read([key])):
        from fieldsight.runtime.vetting import vet

        vet(folder, card, graph)
        vetted.write([(key, b"")])
    return graph


def load(folder: StrPath) -> Model:
    """Open a model folder. It needs neither torch nor its project."""
    card = read_card(Path(folder))
    return Model(card, read_graph(Path(folder), card), Path(folder))
