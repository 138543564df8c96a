"""Sensor noise. Each pixel looks up one of its value's equally likely outcomes, which beats drawing it."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import special

from fieldsight.arrays import Floats, Pixels

BITS = 10  # 1,024 outcomes reach 3.3 deviations, and a table stays in the processor's cache
QUANTILES = (np.arange(2**BITS) + 0.5) / 2**BITS
VALUES = np.arange(256)[:, None] / 255

Outcomes = Callable[[float], Floats]  # from a strength to (values, quantiles), on a scale of 0 to 1


def gaussian_noise(pixels: Pixels, level: int, rng: Generator) -> Pixels:
    return _drawn(pixels, _added, (0.08, 0.12, 0.18, 0.26, 0.38)[level], rng)


def shot_noise(pixels: Pixels, level: int, rng: Generator) -> Pixels:
    return _drawn(pixels, _counted, (60, 25, 12, 5, 3)[level], rng)


def impulse_noise(pixels: Pixels, level: int, rng: Generator) -> Pixels:
    return _drawn(pixels, _stuck, (0.03, 0.06, 0.09, 0.17, 0.27)[level], rng)


def speckle_noise(pixels: Pixels, level: int, rng: Generator) -> Pixels:
    return _drawn(pixels, _multiplied, (0.15, 0.2, 0.35, 0.45, 0.6)[level], rng)


def _added(deviation: float) -> Floats:
    return VALUES + deviation * special.ndtri(QUANTILES)


def _multiplied(deviation: float) -> Floats:
    return VALUES * (1 + deviation * special.ndtri(QUANTILES))


def _counted(photons: float) -> Floats:
    """Poisson counts, where white expects this many."""
    at_most = special.pdtr(np.arange(photons), VALUES * photons)
    return np.array([np.searchsorted(row, QUANTILES) for row in at_most]) / photons


def _stuck(share: float) -> Floats:
    return np.where(abs(QUANTILES - 0.5) > (1 - share) / 2, QUANTILES.round(), VALUES)


@cache
def _table(outcomes: Outcomes, strength: float) -> Pixels:
    return np.rint(255 * outcomes(strength).clip(0, 1)).astype(np.uint8).ravel()


def _drawn(pixels: Pixels, outcomes: Outcomes, strength: float, rng: Generator) -> Pixels:
    places = np.left_shift(pixels, BITS, dtype=np.uint32)
    places |= rng.integers(2**BITS, size=pixels.shape, dtype=np.uint16)
    return _table(outcomes, strength).take(places)
