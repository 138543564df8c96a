"""Random fields and filters that several corruptions share."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldsight.arrays import Floats, Pixels

Array = NDArray[Any]  # OpenCV keeps its input's type, which its stubs cannot say


def rounded(values: Array) -> Pixels:
    """To the nearest of 0 to 255."""
    return np.asarray(cv2.convertScaleAbs(np.maximum(values, 0)), np.uint8)


def in_colour(plane: Array) -> Array:
    return cv2.cvtColor(plane, cv2.COLOR_GRAY2RGB)


def size_of(pixels: Array) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


def smoothed(values: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)


def clouds(size: tuple[int, int], cells: int, rng: np.random.Generator) -> Floats:
    """Smooth noise of about unit variance, with this many bumps each way."""
    coarse = rng.standard_normal((cells, cells), np.float32)
    return np.asarray(cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC), np.float32)


def smeared(values: Array, radius: int, sigma: float, degrees: float) -> Floats:
    """Each pixel trails off one way, fading as half a Gaussian."""
    # Beyond three deviations lies 0.3% of the weight.
    steps = np.arange(min(2 * radius, math.ceil(3 * sigma)) + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    reach, (width, height) = len(steps), size_of(values)
    padded = cv2.copyMakeBorder(values, reach, reach, reach, reach, cv2.BORDER_REPLICATE).astype(np.float32)
    total = np.zeros(values.shape, np.float32)
    for step, weight in zip(steps, weights / weights.sum(), strict=True):
        top, left = (reach + round(step * turn(math.radians(degrees))) for turn in (math.sin, math.cos))
        cv2.scaleAdd(padded[top : top + height, left : left + width], weight, total, total)
    return total


def mixed(pixels: Array, cover: Array, opacity: Array) -> Array:
    """`cover` laid over the pixels, with an opacity from 0 to 1 for each."""
    return cv2.blendLinear(pixels, cover, 1 - opacity, opacity)


def filled(pixels: Pixels, colour: tuple[int, int, int]) -> Array:
    return cv2.merge([np.full(pixels.shape[:2], value, np.uint8) for value in colour])
