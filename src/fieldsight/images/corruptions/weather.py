"""Snow, frost, fog and splashes."""

import math
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from fieldsight.arrays import Floats, Pixels
from fieldsight.images.corruptions.fields import (
    Array,
    clouds,
    filled,
    in_colour,
    mixed,
    rounded,
    size_of,
    smeared,
    smoothed,
)

PLASMA_SIDE, PLASMA_SEEN = 256, 224  # a picture of any size sees as much of the fog as one of 224 px does
PANE_SIDE = 448
# The mean colour and the contrast of each pane of frost; they span those of the benchmark's photographs.
PANES = (((175, 195, 208), 26), ((110, 132, 150), 36), ((140, 160, 172), 32))
WATER, MUD = (175, 238, 238), (63, 42, 20)


def snow(pixels: Pixels, level: int, rng: Generator) -> Array:
    mean, flake, least, radius, sigma, kept = (
        (0.1, 3, 0.5, 10, 4, 0.8),
        (0.2, 2, 0.5, 12, 4, 0.7),
        (0.55, 4, 0.9, 12, 8, 0.7),
        (0.55, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 2.5, 0.85, 12, 12, 0.55),
    )[level]
    width, height = size = size_of(pixels)
    coarse = mean + 0.3 * rng.standard_normal(
        (math.ceil(height / flake), math.ceil(width / flake)), np.float32
    )
    flakes = cv2.threshold(cv2.resize(coarse, size), least, 0, cv2.THRESH_TOZERO)[1]
    streaks = rounded(255 * smeared(np.minimum(flakes, 1), radius, sigma, rng.uniform(-135, -45)))
    glare = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) * np.float32(1.5) + 127.5
    colours = pixels.astype(np.float32)
    pale = cv2.addWeighted(colours, kept, cv2.max(colours, in_colour(glare)), 1 - kept, 0)
    return cv2.add(cv2.convertScaleAbs(pale), in_colour(cv2.add(streaks, cv2.flip(streaks, -1))))


def frost(pixels: Pixels, level: int, rng: Generator) -> Array:
    kept, added = ((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))[level]
    width, height = size = size_of(pixels)
    shrink = min(1, PANE_SIDE / max(size))
    across, down = max(1, int(width * shrink)), max(1, int(height * shrink))
    pane = _pane(int(rng.integers(len(PANES))))
    left, top = rng.integers(PANE_SIDE - across + 1), rng.integers(PANE_SIDE - down + 1)
    seen = cv2.flip(pane[top : top + down, left : left + across], int(rng.integers(-1, 2)))
    return cv2.addWeighted(pixels, kept, cv2.resize(seen, size), added, 0)


def fog(pixels: Pixels, level: int, rng: Generator) -> Array:
    density, decay = ((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4))[level]
    size, peak = size_of(pixels), int(pixels.max()) / 255
    across, down = (math.ceil(PLASMA_SEEN * side / max(size)) for side in size)
    haze = cv2.resize(_plasma(decay, rng)[:down, :across], size)
    kept = peak / (peak + density)
    return cv2.addWeighted(pixels, kept, in_colour(rounded(255 * haze)), kept * density, 0)


def spatter(pixels: Pixels, level: int, rng: Generator) -> Array:
    """Water at the first three severities, and mud at the last two."""
    mean, deviation, sigma, least, strength = (
        (0.65, 0.3, 4, 0.69, 0.6),
        (0.65, 0.3, 3, 0.68, 0.6),
        (0.65, 0.3, 2, 0.68, 0.5),
        (0.65, 0.3, 1, 0.65, 1.5),
        (0.67, 0.4, 1, 0.65, 1.5),
    )[level]
    depth = mean + deviation * smoothed(rng.standard_normal(pixels.shape[:2], np.float32), sigma)
    wet = depth > least
    if level >= 3:
        cover = smoothed(wet.astype(np.float32), strength)
        return mixed(pixels, filled(pixels, MUD), cover * (cover >= 0.8))
    drops = rounded(255 * depth * wet)
    # Light glints where the distance from a drop's rim changes along the diagonal.
    from_rim = np.minimum(
        cv2.distanceTransform(cv2.bitwise_not(cv2.Canny(drops, 50, 150)), cv2.DIST_L2, 5), 20
    )
    relief = cv2.equalizeHist(cv2.blur(from_rim, (3, 3)).astype(np.uint8))
    embossed = cv2.filter2D(relief, -1, np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]], np.float32))
    glint = drops * cv2.blur(embossed, (3, 3)).astype(np.float32)
    scale = strength / max(float(glint.max()), 1)
    return cv2.add(pixels, cv2.merge([cv2.convertScaleAbs(glint, alpha=scale * tint) for tint in WATER]))


def _plasma(decay: float, rng: Generator) -> Array:
    """A diamond-square fractal from 0 to 1, whose roughness falls by `decay` squared at each halving."""
    heights, roughness = np.zeros((1, 1), np.float32), 1.0
    while (side := len(heights)) < PLASMA_SIDE:
        bumps = (rng.random((3, side, side), np.float32) - 0.5) * roughness
        before, after = np.arange(side) - 1, (np.arange(side) + 1) % side
        along, down = heights + heights[:, after], heights + heights[after]
        middles = (along + along[after]) / 4 + bumps[0]
        finer = np.empty((2 * side, 2 * side), np.float32)
        finer[::2, ::2], finer[1::2, 1::2] = heights, middles
        finer[::2, 1::2] = (along + middles + middles[before]) / 4 + bumps[1]
        finer[1::2, ::2] = (down + middles + middles[:, before]) / 4 + bumps[2]
        heights, roughness = finer, roughness / decay**2
    return (heights - heights.min()) / np.ptp(heights)


@cache
def _pane(number: int) -> Pixels:
    """Frosted glass: feathers of ice over a grainy, uneven film."""
    rng, size = np.random.default_rng(number), (PANE_SIDE, PANE_SIDE)
    ice = np.zeros(size, np.uint8)
    # Points are complex numbers. Each needle sprouts shorter ones at 60 degrees, as ice does.
    starts: Array = PANE_SIDE * (rng.random(70) + 1j * rng.random(70))
    needles: Array = rng.uniform(30, 130, 70) * np.exp(2j * np.pi * rng.random(70))
    for shade, sprouts in ((255, 12), (190, 4), (130, 0)):
        ends = np.stack([starts, starts + needles], axis=1)
        lines = np.stack([ends.real, ends.imag], axis=2).astype(np.int32)
        cv2.polylines(ice, list(lines), False, shade, 1, cv2.LINE_AA)
        along = rng.random((len(starts), sprouts))
        turns = np.exp(1j * rng.normal(np.pi / 3, 0.15, along.shape) * rng.choice((-1, 1), along.shape))
        starts = (starts[:, None] + along * needles[:, None]).ravel()
        needles = (0.45 * (1.1 - along) * needles[:, None] * turns).ravel()
    crystals = ice.astype(np.float32) / 255
    film = sum(weight * clouds(size, cells, rng) for cells, weight in ((4, 0.2), (14, 0.1), (200, 0.08)))
    texture: Floats = smoothed(crystals, 0.7) + 1.2 * smoothed(crystals, 4) + film
    colour, contrast = PANES[number]
    return rounded(((texture - texture.mean()) * (contrast / texture.std()))[:, :, None] + colour)
