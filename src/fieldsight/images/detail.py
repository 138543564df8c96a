"""The detail in a stack of square thumbnails, freed from lighting and contrast.

Filters are matrix products: at these sizes they beat a call per image, and they leave the GIL free.
"""

from functools import cache

import cv2
import numpy as np

from fieldsight.arrays import Floats, Pixels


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


def shrink(stack: Pixels | Floats, side: int) -> Floats:
    """Average (n, m, m) down to (n, side, side), where `side` divides m."""
    tall = stack.reshape(-1, stack.shape[2]).astype(np.float32, copy=False)
    small = cv2.resize(tall, (side, side * len(stack)), interpolation=cv2.INTER_AREA)
    return np.asarray(small, dtype=np.float32).reshape(-1, side, side)


def _even_out(detail: Floats, sigma: float, floor: float) -> Floats:
    """Make faint texture count as much as a strong edge, unless it is fainter than `floor`."""
    return detail / np.sqrt(blur(detail * detail, sigma) + floor**2)


def structure(grey: Floats, sigma: float, floor: float) -> Floats:
    """Edges and shapes finer than `sigma` pixels. `floor` is in grey levels."""
    return _even_out(grey - blur(grey, sigma), 1.5 * sigma, floor)


def texture(grey: Floats) -> Floats:
    """Fine detail that varies both down and across.

    Straight borders, bus bars and grinding marks, which all parts of one kind share, vanish from it.
    The constants parted shots of one tile from other tiles, and copies of TrashNet and Office photos
    from their neighbours, best of four settings. The floor is just above rounding noise.
    """
    curvature = np.diff(_gaussian(grey.shape[1], 1.1), n=2, axis=0)
    return _even_out(filter_both_axes(grey, curvature), sigma=2.0, floor=0.2)
