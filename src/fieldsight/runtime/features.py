"""A backbone's features for images, cached by their content."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fieldsight.arrays import Floats, Pixels
from fieldsight.cache import Cache
from fieldsight.images.preprocess import Preprocess
from fieldsight.parallel import map_ordered
from fieldsight.runtime.session import Session
from fieldsight.storage import naming

FLIPS = (1, 0, -1)  # OpenCV's codes for mirrored, upside down, and both


@dataclass(frozen=True)
class Views:
    """Some copies of each image, made from the network's input and the image's hash."""

    name: str  # in the cache, so it must change whenever the copies would
    count: int
    make: Callable[[Pixels, str], Iterable[Pixels]]


def flipped(image: Pixels, views: int) -> list[Pixels]:
    return [image, *(np.asarray(cv2.flip(image, code), np.uint8) for code in FLIPS[: views - 1])]


class Extractor:
    def __init__(
        self, graph: bytes, preprocess: Preprocess, cache_folder: Path | None, max_megapixels: float
    ) -> None:
        self.graph = graph
        self.preprocess = preprocess
        self.key = hashlib.sha256(graph + repr(preprocess).encode()).hexdigest()[:16]
        self.cache_folder = cache_folder
        self._session = Session(graph, ["features"])
        self._cache = Cache(cache_folder, f"features-{self.key}")
        self._max_megapixels = max_megapixels

    def features(self, paths: Sequence[str], hashes: Sequence[str], views: int) -> Floats:
        """Of each image and its first flipped copies: (images, views, features)."""
        return self.viewed(paths, hashes, Views(str(views), views, lambda image, _: flipped(image, views)))

    def viewed(self, paths: Sequence[str], hashes: Sequence[str], views: Views) -> Floats:
        """(images, views, features), in half precision whether or not they come from the cache."""

        def compute(row: int) -> bytes:
            with naming(paths[row]):
                image = self.preprocess(paths[row], self._max_megapixels)
            return self.of_pixels(views.make(image, hashes[row])).tobytes()

        keys = [f"{content}:{views.name}" for content in hashes]
        found = dict(self._cache.read(keys))
        missing = [row for row in range(len(keys)) if row not in found]
        found.update(zip(missing, map_ordered(compute, missing), strict=True))
        self._cache.write((keys[row], found[row]) for row in missing)
        return np.stack(
            [np.frombuffer(found[row], np.float16).reshape(views.count, -1) for row in range(len(keys))]
        )

    def of_pixels(self, inputs: Iterable[Pixels]) -> Floats:
        # One image at a time stays in the processor's cache.
        features = np.concatenate([self._session.run(pixels[None])[0] for pixels in inputs])
        return np.clip(features, -65504, 65504).astype(np.float16)
