"""A backbone's features for images, cached by their content."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from fieldsight.arrays import Floats
from fieldsight.cache import Cache
from fieldsight.errors import FieldsightError, UnreadableImageError
from fieldsight.images.preprocess import Preprocess
from fieldsight.parallel import map_ordered
from fieldsight.runtime.session import Session
from fieldsight.storage import shown

FLIPS = (1, 0, -1)  # OpenCV's codes for mirrored, upside down, and both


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
        """(images, views, features), in half precision whether or not they come from the cache."""
        keys = [f"{content}:{views}" for content in hashes]
        found = dict(self._cache.read(keys))
        missing = [row for row in range(len(keys)) if row not in found]
        found.update(
            zip(missing, map_ordered(lambda row: self._compute(paths[row], views), missing), strict=True)
        )
        self._cache.write((keys[row], found[row]) for row in missing)
        return np.stack(
            [np.frombuffer(found[row], np.float16).reshape(views, -1) for row in range(len(keys))]
        )

    def _compute(self, path: str, views: int) -> bytes:
        try:
            image = self.preprocess(path, self._max_megapixels)
        except UnreadableImageError as error:
            raise FieldsightError(f"{shown(path)}: {error}.") from error
        # One view at a time stays in the processor's cache.
        shown_views = [image, *(np.asarray(cv2.flip(image, code), np.uint8) for code in FLIPS[: views - 1])]
        features = [self._session.run(view[None])[0] for view in shown_views]
        return np.clip(features, -65504, 65504).astype(np.float16).tobytes()
