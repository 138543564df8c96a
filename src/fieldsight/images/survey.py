"""Everything that grouping, slicing and the audit need from a file, out of one reduced decode."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fieldsight.arrays import Bools, Pixels
from fieldsight.cache import Cache
from fieldsight.errors import UnreadableImageError
from fieldsight.images.decode import DECODER_ERRORS, decode, too_large
from fieldsight.images.files import map_cached, read_file
from fieldsight.images.preprocess import Preprocess, extremes, for_viewing, resize
from fieldsight.images.signature import SOURCE_SIDE, signature
from fieldsight.paths import StrPath, file_versions, naming
from fieldsight.progress import tracked

CACHE_NAME = "survey-1"  # a new name whenever a measurement changes
MEASURES = np.dtype(
    [
        ("hash", "S32"),  # of the file's bytes
        ("pixel_hash", "S32"),
        ("size", "i8", 2),
        ("time", "f8"),  # of capture, in seconds; NaN if the file has none
        ("value_range", "f8", 2),  # NaN for 8-bit images
        ("brightness", "f4"),  # the mean grey level, 0 to 1
        ("contrast", "f4"),  # its standard deviation
        ("highlights", "f4"),  # its 99th percentile
        ("shadows", "f4"),  # its 5th percentile
        ("blown", "f4"),  # the share of pure white
        ("flatness", "f4"),  # the share of the four most common levels
        ("sharpness", "f4"),  # fine detail over coarser detail, whatever the contrast
    ]
)
# The signature is a reference to bytes, so that taking rows never copies it.
RECORD = np.dtype([*MEASURES.descr, ("signature", object)])
FILES_PER_TASK = 16


@dataclass(frozen=True)
class Survey:
    records: NDArray[Any]  # one RECORD per file; with no hash where it is unreadable
    problems: dict[int, str]  # why, by position

    @property
    def readable(self) -> Bools:
        return self.records["hash"] != b""


def survey(paths: Sequence[str], cache_folder: Path | None, max_megapixels: float) -> Survey:
    def measure(path: StrPath) -> bytes | str:
        try:
            return _measure(read_file(path), max_megapixels)
        except UnreadableImageError as error:
            return str(error)

    keys = list(map(file_versions(), paths)) if cache_folder else paths
    measured = map_cached(measure, paths, keys, Cache(cache_folder, CACHE_NAME), FILES_PER_TASK)
    records, problems = np.zeros(len(paths), RECORD), dict[int, str]()
    for row, packed in enumerate(tracked(measured, "Reading images", len(paths))):
        if isinstance(packed, str):
            problems[row] = packed
        else:
            records[row] = (*np.frombuffer(packed, MEASURES, 1).item(), packed[MEASURES.itemsize :])
    # These were measured under a higher limit.
    for row in np.flatnonzero(records["size"].prod(axis=1) > max_megapixels * 1e6).tolist():
        records["hash"][row], problems[row] = b"", str(too_large(max_megapixels))
    return Survey(records, dict(sorted(problems.items())))


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def pixels_and_hash(path: StrPath, preprocess: Preprocess, max_megapixels: float) -> tuple[Pixels, str]:
    """A network's input, with the hash that seeds changed copies of it."""
    with naming(path):
        content = read_file(path)
        return preprocess(content, max_megapixels), content_hash(content)


def _measure(content: bytes, max_megapixels: float) -> bytes:
    picture = decode(content, least=(SOURCE_SIDE, SOURCE_SIDE), max_megapixels=max_megapixels)
    raw, pixels = picture.pixels, for_viewing(picture)
    grey = pixels if pixels.ndim == 2 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)
    step = max(1, min(grey.shape) // SOURCE_SIDE)
    levels = cv2.calcHist([np.ascontiguousarray(grey[::step, ::step])], [0], None, [256], [0, 256]).ravel()
    levels = levels / levels.sum()
    shadows, highlights = np.searchsorted(levels.cumsum(), (0.05, 0.99)) / 255
    mean, deviation = cv2.meanStdDev(grey)
    pixel_hash = hashlib.sha256(repr(picture.size).encode())
    pixel_hash.update(np.ascontiguousarray(raw).data)
    measures = (
        content_hash(content),
        pixel_hash.hexdigest()[:32],
        picture.size,
        _capture_time(picture.exif),
        (np.nan, np.nan) if raw.dtype == np.uint8 else extremes(raw),
        mean.item() / 255,
        deviation.item() / 255,
        highlights,
        shadows,
        levels[250:].sum(),
        np.partition(levels, -4)[-4:].sum(),
        _sharpness(grey),
    )
    return np.array(measures, MEASURES).tobytes() + signature(grey).tobytes()


def _sharpness(grey: NDArray[Any]) -> float:
    """The curvature of edges over their slope, at one size for every image."""
    small = resize(grey, min(SOURCE_SIDE, grey.shape[1]), min(SOURCE_SIDE, grey.shape[0]))
    slope = math.hypot(*map(cv2.norm, cv2.spatialGradient(small))) / 8 if min(small.shape) > 2 else 0
    return float(cv2.norm(cv2.Laplacian(small, cv2.CV_16S)) / slope) if slope else 0.0


def _capture_time(exif: Image.Exif | None) -> float:
    # Only the time of the exposure counts: the other dates in a file say when it was edited or copied.
    with suppress(*DECODER_ERRORS, KeyError):
        if exif:
            taken = str(exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal])
            return (datetime.strptime(taken[:19], "%Y:%m:%d %H:%M:%S") - datetime(1970, 1, 1)).total_seconds()
    return np.nan
