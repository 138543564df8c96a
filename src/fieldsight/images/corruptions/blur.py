"""Blur from focus, movement and glass."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from fieldsight.arrays import Ints, Pixels
from fieldsight.images.corruptions.fields import Array, rounded, size_of, smeared, smoothed


def gaussian_blur(pixels: Pixels, level: int, rng: Generator) -> Array:
    return smoothed(pixels, (1, 2, 3, 4, 6)[level])


def defocus_blur(pixels: Pixels, level: int, rng: Generator) -> Array:
    radius, softness = ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))[level]
    width, height = size_of(pixels)
    reaches = np.sqrt(radius**2 - np.arange(-radius, radius + 1) ** 2).astype(int)  # of each row of the disc
    # Rows of one reach form a rectangle, whose sum is four look-ups. Overflow in the sums cancels.
    sums = np.asarray(
        cv2.integral(cv2.copyMakeBorder(pixels, radius, radius, radius, radius, cv2.BORDER_REFLECT_101)),
        np.int32,
    )
    total = np.zeros(pixels.shape, np.int32)
    for reach in set(reaches):
        strips = sums[:, radius + reach + 1 :][:, :width] - sums[:, radius - reach :][:, :width]
        for top, bottom in np.flatnonzero(np.diff(reaches == reach, prepend=0, append=0)).reshape(-1, 2):
            total += strips[bottom : bottom + height]
            total -= strips[top : top + height]
    return smoothed(cv2.convertScaleAbs(total, alpha=1 / np.sum(2 * reaches + 1)), softness)


def motion_blur(pixels: Pixels, level: int, rng: Generator) -> Pixels:
    radius, sigma = ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))[level]
    return rounded(smeared(pixels, radius, sigma, rng.uniform(-45, 45)))


def zoom_blur(pixels: Pixels, level: int, rng: Generator) -> Array:
    """The mean of the picture and of ever closer views of its middle."""
    step, views = ((0.01, 12), (0.01, 16), (0.02, 11), (0.02, 13), (0.03, 11))[level]
    width, height = size_of(pixels)
    total = pixels * np.float32(2)  # the first view is the picture again
    for zoom in 1 + step * np.arange(1, views):
        across, down = math.ceil(width / zoom), math.ceil(height / zoom)
        left, top = (width - across) // 2, (height - down) // 2
        closer = cv2.resize(pixels[top : top + down, left : left + across], None, fx=zoom, fy=zoom)
        cv2.accumulate(closer[:height, :width], total)
    return cv2.convertScaleAbs(total, alpha=1 / (views + 1))


def glass_blur(pixels: Pixels, level: int, rng: Generator) -> Array:
    sigma, reach, rounds = ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))[level]
    sources = _scattered(size_of(pixels), reach, rng)
    for _ in range(rounds - 1):
        sources = sources.take(_scattered(size_of(pixels), reach, rng))
    moved = smoothed(pixels, sigma).reshape(-1, 3).take(sources, axis=0)
    return smoothed(moved.reshape(pixels.shape), sigma)


def _scattered(size: tuple[int, int], reach: int, rng: Generator) -> Ints:
    """Where each pixel comes from when, from the last to the first, each copies a random neighbour."""
    width, height = size
    own = np.arange(width * height)
    sources = own.copy()
    inner = sources.reshape(height, width)[reach + 1 : height - reach + 1, reach + 1 : width - reach + 1]
    steps = np.arange(-reach, reach)
    moves = (steps[:, None] * width + steps).ravel()
    inner += moves.take(rng.integers(len(moves), size=inner.shape, dtype=np.uint16))
    # A later neighbour has been replaced already, so follow it to its own source.
    first, chained = sources.copy(), np.flatnonzero(sources > own)
    while len(chained):
        passed = sources[chained]
        sources[chained] = onward = first[passed]
        chained = chained[onward > passed]
    return sources
