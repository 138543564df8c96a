"""A backbone's features for images, cached by their content."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fieldsight.arrays import Floats, Pixels
from fieldsight.cache import Cache
from fieldsight.images.files import map_cached
from fieldsight.images.preprocess import Preprocess
from fieldsight.images.survey import pixels_and_hash
from fieldsight.parallel import batched
from fieldsight.paths import StrPath
from fieldsight.runtime.session import Session

FLIPS = (1, 0, -1)  # OpenCV's codes for mirrored, upside down, and both
BLOCK, VIEWS_PER_TASK = 128, 16


@dataclass(frozen=True)
class Views:
    """Some copies of each image, made from the network's input and the image's hash."""

    name: str  # in the cache, so it must change whenever the copies would
    count: int
    make: Callable[[Pixels, str], Iterable[Pixels]]


def flipped(image: Pixels, views: int) -> list[Pixels]:
    return [image, *(np.asarray(cv2.flip(image, code), np.uint8) for code in FLIPS[: views - 1])]


def flips(count: int) -> Views:
    """The image and its first flipped copies."""
    return Views(str(count), count, lambda image, _: flipped(image, count))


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

    def _features(self, paths: Sequence[str], hashes: Sequence[str], views: Views) -> Iterator[Floats]:
        """(views, features) of each image, in half precision whether or not they come from the cache."""

        def compute(path: StrPath) -> bytes:
            image, content = pixels_and_hash(path, self.preprocess, self._max_megapixels)
            return self.of_pixels(views.make(image, content)).tobytes()

        keys = [f"{content}:{views.name}" for content in hashes]
        for found in map_cached(compute, paths, keys, self._cache, max(1, VIEWS_PER_TASK // views.count)):
            assert isinstance(found, bytes)
            yield np.frombuffer(found, np.float16).reshape(views.count, -1)

    def blocks(self, paths: Sequence[str], hashes: Sequence[str], *views: Views) -> Iterator[Floats]:
        """(images, views, features), of BLOCK images at a time."""
        each = zip(*(self._features(paths, hashes, some) for some in views), strict=True)
        return map(np.stack, batched(map(np.concatenate, each), BLOCK))

    def of_pixels(self, inputs: Iterable[Pixels]) -> Floats:
        # One image at a time stays in the processor's cache.
        features = np.concatenate([self._session.run(pixels[None])[0] for pixels in inputs])
        return np.clip(features, -65504, 65504).astype(np.float16)
