"""A stored model, ready to decide."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from fieldsight.arrays import Floats
from fieldsight.errors import UnreadableImageError
from fieldsight.findings import Finding
from fieldsight.images.decode import ImageSource, Picture
from fieldsight.images.formats import MAX_MEGAPIXELS
from fieldsight.parallel import batched, map_ordered
from fieldsight.predictions.decisions import AUTO, REVIEW, UNCERTAIN, UNFAMILIAR, UNREADABLE, Predictions
from fieldsight.runtime.card import CARD_FILE, GRAPH_FILE, Card, damaged, read_card
from fieldsight.runtime.session import Session, median_ms
from fieldsight.storage import StrPath, printable

BATCH = 8  # spreads the cost of reading the head's weights; 16 is barely faster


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
        self._outputs = ("logits", "novelty", "embedding")
        self._session = Session(graph, self._outputs)

    @property
    def id(self) -> str:
        return self.card.id

    @property
    def classes(self) -> list[str]:
        return list(self.card.classes)

    def predict(
        self, images: Iterable[ImageSource] | ImageSource, *, max_megapixels: float = MAX_MEGAPIXELS
    ) -> Predictions:
        """One row for each path, bytes, Pillow image or RGB array. An unreadable one goes to review."""
        is_one_array = isinstance(images, np.ndarray) and images.ndim < 4
        if is_one_array or isinstance(images, str | bytes | os.PathLike | Image.Image):
            images = [images]  # type: ignore[list-item]
        return Predictions.joined(self.classes, list(self.stream(images, max_megapixels)))

    def stream(
        self, images: Iterable[ImageSource], max_megapixels: float = MAX_MEGAPIXELS
    ) -> Iterator[Predictions]:
        """The same rows, a few at a time and in order."""
        return map(self.decide, self.run(images, max_megapixels))

    def run(self, images: Iterable[ImageSource], max_megapixels: float = MAX_MEGAPIXELS) -> Iterator[Batch]:
        """The graph's outputs, before any calibrator or policy."""
        remaining = iter(images)
        first = list(islice(remaining, 2))

        def run_batch(sources: list[ImageSource]) -> Batch:
            inputs = [self.prepare(source, max_megapixels) for source in sources]
            return self.infer(sources, inputs, alone=len(first) == 1)

        batches = batched(chain(first, remaining), BATCH)
        return map(run_batch, batches) if len(first) == 1 else map_ordered(run_batch, batches)

    def prepare(self, source: ImageSource, max_megapixels: float = MAX_MEGAPIXELS) -> Picture | str:
        """The network's input, or why the image is unreadable."""
        try:
            return self.card.preprocess.prepare(source, max_megapixels)
        except UnreadableImageError as error:
            return str(error)

    def infer(
        self, sources: Sequence[ImageSource], inputs: Sequence[Picture | str], *, alone: bool = False
    ) -> Batch:
        """One run of the graph: on one core, or on several if it is `alone`."""
        preprocess = self.card.preprocess
        images = np.zeros((len(inputs), preprocess.height, preprocess.width, 3), np.uint8)
        for image, found in zip(images, inputs, strict=True):
            if isinstance(found, Picture):
                image[:] = found.pixels
        batch = Batch(
            sources, inputs, dict(zip(self._outputs, self._session.run(images, alone=alone), strict=True))
        )
        for values in batch.outputs.values():
            values[list(batch.problems)] = np.nan
        return batch

    def measure_latency(self, image: ImageSource) -> float:
        """The median milliseconds for one image, from decoded pixels to decision."""
        return median_ms(lambda: next(self.stream([image], math.inf)))

    def decide(self, batch: Batch) -> Predictions:
        logits, novelty = batch.outputs["logits"], batch.outputs["novelty"]
        policy = self.card.policy
        finite = np.isfinite(logits).all(axis=1)
        probabilities: Floats = self.card.calibrator.apply(np.nan_to_num(logits, posinf=0, neginf=0))
        choice = policy.choose(probabilities)
        probabilities[~finite] = np.nan
        confidence = probabilities[np.arange(len(choice)), choice]
        reasons = np.select(
            [policy.is_unfamiliar(novelty), policy.is_uncertain(confidence)], [UNFAMILIAR, UNCERTAIN], ""
        ).tolist()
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
            confidence=confidence,
            action=[REVIEW if reason else AUTO for reason in reasons],
            reason=reasons,
            model=[self.id] * len(paths),
            probabilities=probabilities,
            findings=findings,
        )


def read_graph(folder: Path, card: Card) -> bytes:
    try:
        graph = (folder / GRAPH_FILE).read_bytes()
    except OSError as error:
        raise damaged(folder / GRAPH_FILE, str(error.strerror).lower()) from error
    if hashlib.sha256(graph).hexdigest() != card.graph_sha256:
        raise damaged(folder / GRAPH_FILE, f"it is not the graph that {CARD_FILE} describes")
    return graph


def load(folder: StrPath) -> Model:
    """Open a model folder. It needs neither torch nor its project."""
    card = read_card(Path(folder))
    return Model(card, read_graph(Path(folder), card), Path(folder))
