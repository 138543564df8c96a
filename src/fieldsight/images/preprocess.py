"""The only road from a file to the tensor that a network sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldsight.arrays import Pixels
from fieldsight.errors import FieldsightError, UnreadableImageError
from fieldsight.images.decode import ImageSource, Picture, decode
from fieldsight.images.formats import MAX_MEGAPIXELS

Region = tuple[int, int, int, int]

FULL_RANGE = (0.0, 65535.0)
# A reduced JPEG keeps this many times the pixels needed each way, so that it matches a full decode.
OVERSAMPLING = 2
MOST_STRETCH = 1.25  # where the aspect is kept; this much saves padding images of nearly one shape


@dataclass(frozen=True)
class Preprocess:
    """Cut out the region, resize it to `width` x `height` by area, and make it 8-bit RGB."""

    width: int
    height: int
    region: Region | None = None  # x, y, width, height in the upright image; None is the whole frame
    value_range: tuple[float, float] = FULL_RANGE  # what becomes 0 and 255 in an image deeper than 8 bits
    keep_aspect: bool = False  # an image of another shape is then mirrored to the right or below, to fill up

    def __call__(self, source: ImageSource, max_megapixels: float = MAX_MEGAPIXELS) -> Pixels:
        return self.prepare(source, max_megapixels).pixels

    def prepare(self, source: ImageSource, max_megapixels: float = MAX_MEGAPIXELS) -> Picture:
        """The network's input, with the size of the image that it came from."""
        least = None if self.region else (OVERSAMPLING * self.width, OVERSAMPLING * self.height)
        picture = decode(source, least=least, max_megapixels=max_megapixels)
        width, height = self.content(picture.size)
        pixels = to_rgb(to_8_bits(resize(self._cut(picture), width, height), self.value_range))
        if (width, height) != (self.width, self.height):
            pixels = np.pad(pixels, ((0, self.height - height), (0, self.width - width), (0, 0)), "symmetric")
        return Picture(pixels, picture.size)

    def frame(self, size: tuple[int, int]) -> Region:
        """The part that is used of an image of this size."""
        return self.region or (0, 0, *size)

    def content(self, size: tuple[int, int]) -> tuple[int, int]:
        """The width and height that it takes up in the network's input, from the top left."""
        if not self.keep_aspect:
            return self.width, self.height
        width, height = self.frame(size)[2:]
        scale = MOST_STRETCH * min(self.width / width, self.height / height)
        return min(self.width, math.ceil(width * scale)), min(self.height, math.ceil(height * scale))

    def _cut(self, picture: Picture) -> NDArray[Any]:
        if self.region is None:
            return picture.pixels
        x, y, width, height = self.region
        if x + width > picture.size[0] or y + height > picture.size[1]:
            raise UnreadableImageError(
                f"the region {x},{y},{width},{height} does not fit its {picture.size[0]}x{picture.size[1]} "
                "pixels"
            )
        return picture.pixels[y : y + height, x : x + width]


def resize(pixels: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    """Every source pixel counts, so a fine crack cannot fall between samples."""
    # OpenCV averages by area only where both sides shrink, so shrink first and then enlarge.
    shrunk = (min(width, pixels.shape[1]), min(height, pixels.shape[0]))
    if shrunk != (pixels.shape[1], pixels.shape[0]):
        # Under a factor of two, bilinear weights also reach every pixel, and are faster.
        mild = pixels.shape[1] < 2 * shrunk[0] and pixels.shape[0] < 2 * shrunk[1]
        pixels = cv2.resize(pixels, shrunk, interpolation=cv2.INTER_LINEAR if mild else cv2.INTER_AREA)
    return pixels if shrunk == (width, height) else cv2.resize(pixels, (width, height))


def to_8_bits(pixels: NDArray[Any], value_range: tuple[float, float]) -> Pixels:
    if pixels.dtype == np.uint8:
        return pixels
    low, high = value_range
    return np.rint(np.clip((pixels - low) * (255 / (high - low)), 0, 255)).astype(np.uint8)


def to_rgb(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 3 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB), np.uint8)


def extremes(pixels: NDArray[Any]) -> tuple[float, float]:
    """The lowest and highest values, leaving out a few dead or hot pixels."""
    step = max(1, min(pixels.shape[:2]) // 256)
    low, high = np.quantile(pixels[::step, ::step], (0.001, 0.999), method="nearest")
    return float(low), float(high)


def value_range_for(lowest: float, highest: float) -> tuple[float, float]:
    """One scaling for deep images with these extremes, such as 0 to 4,095 for 12 bits in a 16-bit file."""
    span = highest - lowest
    is_whole = lowest >= 0 and highest == int(highest)
    full = float(2 ** max(1, math.ceil(math.log2(highest + 1))) - 1) if is_whole else 0.0
    if is_whole and (span == 0 or span > full / 4):
        return 0.0, full
    # A narrow band, as thermal cameras give, would otherwise shrink to a few levels.
    margin = 0.1 * span or 1.0
    return lowest - margin, highest + margin


def for_viewing(picture: Picture) -> Pixels:
    """8-bit pixels of one picture on its own scale, for thumbnails and measurements."""
    pixels = picture.pixels
    return pixels if pixels.dtype == np.uint8 else to_8_bits(pixels, value_range_for(*extremes(pixels)))


def training_range(ranges: NDArray[Any]) -> tuple[float, float]:
    """The scaling for a set, from each image's lowest and highest value; NaN marks an 8-bit image."""
    deep = ranges[~np.isnan(ranges[:, 0])]
    return value_range_for(float(deep[:, 0].min()), float(deep[:, 1].max())) if len(deep) else FULL_RANGE


def parse_region(roi: str | Sequence[int] | None) -> Region | None:
    if roi is None:
        return None
    try:
        x, y, width, height = map(int, roi.split(",") if isinstance(roi, str) else roi)
    except ValueError:
        x = y = width = height = -1
    if min(x, y) < 0 or min(width, height) < 1:
        raise FieldsightError(
            f'--roi takes X,Y,W,H in pixels from the top left, such as 40,0,600,480, not "{roi}".'
        )
    return x, y, width, height
