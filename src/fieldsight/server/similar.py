"""The training images that are most like a picture."""

import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldsight.arrays import Floats
from fieldsight.cache import Cache
from fieldsight.dataset.dataset import TRAIN
from fieldsight.parallel import batched
from fieldsight.project.project import Project
from fieldsight.runtime.model import BATCH, Model
from fieldsight.stats.turns import turns_of

MOST_IMAGES = 3000


@dataclass(frozen=True)
class Example:
    path: str
    label: str


class TrainingIndex:
    """Built once for a model, on one core and behind the page, which shows the best so far."""

    def __init__(self, project: Path, model: Model) -> None:
        self.model = model
        self._store = Project(project)
        train = self._store.dataset().part(TRAIN)
        # Taking the classes in turn keeps the rare ones, and makes an unfinished index useful.
        self._images = train.take(np.argsort(turns_of(train.labels().codes), kind="stable")[:MOST_IMAGES])
        self._examples = list(map(Example, self._images["path"], self._images["label"]))
        self._found: list[tuple[int, bytes]] = []
        self._stopped = threading.Event()
        self._builder = threading.Thread(target=self._build)
        self._builder.start()

    def stop(self) -> None:
        """A thread that is inside the runtime when Python exits aborts the process."""
        self._stopped.set()
        self._builder.join()

    @property
    def is_whole(self) -> bool:
        return not self._builder.is_alive()

    def nearest(self, embedding: Floats, count: int) -> list[Example]:
        found = self._found[:]
        points = np.frombuffer(b"".join(point for _, point in found), np.float32).reshape(-1, len(embedding))
        order = np.argsort(np.square(points - embedding).sum(axis=1))[:count]
        return [self._examples[found[place][0]] for place in order]

    def _build(self) -> None:
        cache, hashes = (
            Cache(self._store.cache, f"similar-{self.model.card.graph_sha256[:16]}"),
            self._images["hash"],
        )
        self._found += cache.read(hashes)
        limit = self._store.settings().max_megapixels
        for rows in batched(sorted(set(range(len(hashes))) - dict(self._found).keys()), 4 * BATCH):
            done = len(self._found)
            for row in rows:
                if self._stopped.is_set():
                    return
                path = self._examples[row].path
                batch = self.model.infer([path], [self.model.prepare(path, limit)])
                if not batch.problems:
                    self._found.append((row, batch.outputs["embedding"][0].astype(np.float32).tobytes()))
            cache.write((hashes[row], point) for row, point in self._found[done:])
