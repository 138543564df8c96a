"""What happens to a camera in the field. Lengths are shares of the frame."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from fieldsight.arrays import Pixels
from fieldsight.images.corruptions.fields import Array, clouds, filled, in_colour, mixed, rounded, size_of
from fieldsight.images.preprocess import resize

GAMMA = 2.2  # gains act on light, and pixels hold about this root of it
STOPS = (0.5, 1, 1.5, 2, 3)
GRIME = (70, 62, 50)
LAYOUT_SIDE = 96  # smooth masks are drawn this small, and enlarged


def white_balance(pixels: Pixels, level: int, rng: Generator) -> Array:
    """A warmer or a cooler light, with a little green or magenta."""
    warmth = (0.15, 0.3, 0.5, 0.75, 1)[level] * rng.choice((-1, 1))
    return _exposed(pixels, (warmth, warmth * rng.uniform(-0.3, 0.3), -warmth))


def colour_processing(pixels: Pixels, level: int, rng: Generator) -> Array:
    """Another maker's pipeline: its own hues, saturation, tone curve and sharpening."""
    strength, signs = (level + 1) / 5, rng.choice((-1, 1), 3)
    grey = np.full((3, 3), 1 / 3)
    turn = cv2.Rodrigues(np.full(3, math.radians(25 * strength * signs[0]) / math.sqrt(3)))[0]
    coloured = cv2.transform(pixels, turn @ (grey + 1.6 ** (strength * signs[1]) * (np.eye(3) - grey)))
    toned = cv2.LUT(coloured, rounded(255 * np.linspace(0, 1, 256) ** (1.5 ** (strength * signs[2]))))
    return cv2.addWeighted(toned, 1 + strength, cv2.GaussianBlur(toned, (5, 5), 0), -strength, 0)


def underexposure(pixels: Pixels, level: int, rng: Generator) -> Array:
    return _exposed(pixels, [-STOPS[level]] * 3)


def overexposure(pixels: Pixels, level: int, rng: Generator) -> Array:
    return _exposed(pixels, [STOPS[level]] * 3)


def low_resolution(pixels: Pixels, level: int, rng: Generator) -> Array:
    width, height = size = size_of(pixels)
    factor = (1.5, 2, 3, 4, 6)[level]
    return cv2.resize(resize(pixels, math.ceil(width / factor), math.ceil(height / factor)), size)


def dirty_lens(pixels: Pixels, level: int, rng: Generator) -> Array:
    """Greasy patches that scatter light, and specks of dust far out of focus."""
    greasy, specks = ((0.15, 3), (0.3, 6), (0.45, 10), (0.6, 16), (0.8, 24))[level]
    layout, size = (LAYOUT_SIDE, LAYOUT_SIDE), size_of(pixels)
    film = clouds(layout, 5, rng)
    grease = np.clip(0.5 + 1.5 * (film - np.quantile(film, 1 - greasy)), 0, 0.9).astype(np.float32)
    scattered = cv2.convertScaleAbs(cv2.GaussianBlur(resize(pixels, *layout), (0, 0), 2), alpha=0.85, beta=30)
    hazy = mixed(pixels, cv2.resize(scattered, size), cv2.resize(grease, size))
    dust = np.zeros(layout, np.float32)
    for x, y, radius, opacity in rng.uniform((0, 0, 1, 0.4), (*layout, 6, 0.9), (specks, 4)):
        cv2.circle(dust, (int(x), int(y)), int(radius), opacity, cv2.FILLED)
    return mixed(hazy, filled(pixels, GRIME), cv2.resize(cv2.GaussianBlur(dust, (0, 0), 1.5), size))


def vignetting(pixels: Pixels, level: int, rng: Generator) -> Array:
    """The cosine-fourth law, down to this many stops in the corners."""
    stops, (width, height) = (0.75, 1.5, 2.5, 3.5, 5)[level], size_of(pixels)
    x, y = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in (width, height))
    tangents = (x**2 + y[:, None] ** 2) * (4 * (2 ** (stops / 2) - 1) / (width**2 + height**2))
    return cv2.multiply(pixels, in_colour((1 + tangents) ** (-2 / GAMMA)), dtype=cv2.CV_8U)


def shifted_mount(pixels: Pixels, level: int, rng: Generator) -> Array:
    """The camera has slid, turned, and come nearer or gone further. The edge fills what comes into view."""
    shift, degrees = ((0.02, 1), (0.04, 2), (0.07, 4), (0.1, 7), (0.15, 10))[level]
    width, height = size = size_of(pixels)
    direction, signs = rng.uniform(0, 2 * math.pi), rng.choice((-1, 1), 2)
    motion: Array = cv2.getRotationMatrix2D(
        (width / 2, height / 2), degrees * signs[0], 1 + shift * signs[1] / 2
    )
    motion[:, 2] += (shift * width * math.cos(direction), shift * height * math.sin(direction))
    return cv2.warpAffine(pixels, motion, size, borderMode=cv2.BORDER_REPLICATE)


def _exposed(pixels: Pixels, stops: ArrayLike) -> Array:
    """With each channel's light doubled this many times."""
    return cv2.LUT(pixels, rounded(np.arange(256)[:, None, None] * 2 ** (np.asarray(stops) / GAMMA)))
