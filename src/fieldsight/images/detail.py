"""The detail in a stack of square thumbnails, freed from lighting and contrast.

Filters are matrix products: at these sizes they beat a call per image, and they leave the GIL free.
"""

from functools import cache

import cv2
import numpy as np

from fieldsight.arrays import Bools, Floats, Pixels


@cache
def _gaussian(side: int, sigma: float) -> Floats:
    offsets = np.subtract.outer(np.arange(side), np.arange(side))
    weights = np.where(np.abs(offsets) <= 3 * sigma, np.exp(-0.5 * (offsets / sigma) ** 2), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def filter_both_axes(stack: Floats, kernel: Floats) -> Floats:
    """Apply a (k, side) matrix down and across each of (n, side, side), giving (n, k, k)."""
    return kernel @ (stack @ np.ascontiguousarray(kernel.T))


def blur(stack: Floats, sigma: float) -> Floats:
    return filter_both_axes(stack, _gaussian(stack.shape[1], sigma))


def shrink(stack: Pixels | Floats | Bools, side: int) -> Floats:
    """Average (n, m, m) down to (n, side, side), where `side` divides m."""
    tall = stack.reshape(-1, stack.shape[2]).astype(np.float32, copy=False)
    small = cv2.resize(tall, (side, side * len(stack)), interpolation=cv2.INTER_AREA)
    return np.asarray(small, dtype=np.float32).reshape(-1, side, side)


def even_out(detail: Floats, sigma: float, floor: float | Floats) -> Floats:
    """Make faint detail count as much as a strong edge, unless it is fainter than `floor`."""
    return detail / np.sqrt(blur(detail * detail, sigma) + floor**2)


def edges(grey: Floats, sigma: float) -> Floats:
    """What is finer than `sigma` pixels."""
    return grey - blur(grey, sigma)


def grain(grey: Floats) -> Floats:
    """Fine detail that varies both down and across; two pixels smaller than `grey`.

    Straight borders, bus bars and grinding marks, which all parts of one kind share, vanish from it.
    Of four filters tried, this one best parted the shots of one tile from other tiles.
    """
    return filter_both_axes(grey, np.diff(_gaussian(grey.shape[1], 1.1), n=2, axis=0))
