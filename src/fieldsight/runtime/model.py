"""A stored model, ready to decide."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from fieldsight.arrays import Floats
from fieldsight.findings import Finding
from fieldsight.images.decode import ImageSource
from fieldsight.images.formats import MAX_MEGAPIXELS
from fieldsight.predictions.decisions import AUTO, REVIEW, UNCERTAIN, UNFAMILIAR, UNREADABLE, Predictions
from fieldsight.runtime.card import CARD_FILE, GRAPH_FILE, Card, damaged, read_card
from fieldsight.runtime.session import Batch, Session
from fieldsight.storage import StrPath, printable

OUTPUTS = ("logits", "novelty")
WARM_UP_RUNS, TIMED_RUNS = 3, 15


class Model:
    """Immutable, so one loaded model may serve many threads."""

    def __init__(self, card: Card, graph: bytes, folder: Path | None = None) -> None:
        self.card = card
        self.folder = folder
        self._session = Session(graph, OUTPUTS)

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
        return map(self._decide, self.run(images, max_megapixels))

    def run(self, images: Iterable[ImageSource], max_megapixels: float) -> Iterator[Batch]:
        """The graph's OUTPUTS, before any calibrator or policy."""
        return self._session.run_sources(images, self.card.preprocess, max_megapixels)

    def measure_latency(self, image: ImageSource) -> float:
        """The median milliseconds for one image, from decoded pixels to decision."""
        times = []
        for _ in range(WARM_UP_RUNS + TIMED_RUNS):
            start = time.perf_counter()
            self._decide(Batch([image], {}, self._session.run(self.card.preprocess(image)[None])))
            times.append(time.perf_counter() - start)
        return round(1000 * float(np.median(times[WARM_UP_RUNS:])), 2)

    def _decide(self, batch: Batch) -> Predictions:
        logits, novelty = batch.outputs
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
