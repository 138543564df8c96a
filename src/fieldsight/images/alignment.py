"""Lay one stack of square thumbnails over another.

A warp is a (2, 3) affine matrix from a point of the first image to the same point of the second. Both
frames run from -1 to 1, so a warp holds at every resolution.
"""

from functools import cache

import cv2
import numpy as np
from numpy import fft

from fieldsight.arrays import Bools, Floats

# Central differences understate the slope of fine detail, and noise overstates it; on crops of real
# photos, longer steps than Gauss-Newton's arrive sooner.
STEP_LENGTH = 1.5
# Keeps the step finite where an image has no detail in some direction.
DAMPING = 1e-3


@cache
def _points(side: int) -> Floats:
    """(3, side * side): x, y and 1 for each pixel's centre."""
    x, y = np.meshgrid(*2 * [(2 * np.arange(side) + 1) / side - 1])
    return np.stack([x.ravel(), y.ravel(), np.ones(side * side)]).astype(np.float32)


def resample(stack: Floats, warps: Floats, margin: float = 0.4) -> tuple[Floats, Bools]:
    """Second images as seen in the first's frame, and which pixels fell `margin` pixels inside them.

    OpenCV takes the stack as one tall image, which must have fewer than 32,767 rows.
    """
    count, side, _ = stack.shape
    to_pixels = warps * (side / 2)
    x, y = to_pixels[:, 0] @ _points(side), to_pixels[:, 1] @ _points(side)
    inside = np.maximum(np.abs(x), np.abs(y)) < side / 2 - margin
    centre = (side - 1) / 2
    x += centre
    np.clip(y, -centre, centre, out=y)
    y += (centre + side * np.arange(count, dtype=np.float32))[:, None]
    seen = cv2.remap(stack.reshape(-1, side), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(seen, dtype=np.float32).reshape(stack.shape), inside.reshape(stack.shape)


def correlation(first: Floats, second: Floats, inside: Bools) -> Floats:
    """The cosine of each pair of zero-mean images over the pixels `inside`; 0 where either is flat."""
    first, second = (first * inside).reshape(len(first), -1), (second * inside).reshape(len(first), -1)
    return np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second) + 1)


def align(first: Floats, second: Floats, warps: Floats, steps: int) -> tuple[Floats, Floats]:
    """Improve warps that are within a pixel or two; return them and the correlations that they reach.

    Inverse compositional Lucas-Kanade (Baker and Matthews, 2004), on all pairs at once.
    """
    count, side, _ = first.shape
    points = _points(side)
    across, down = _slopes(first)
    moments = (points[:, None] * points).reshape(9, -1).T
    xx, xy, yy = ((product @ moments).reshape(-1, 3, 3) for product in (across**2, across * down, down**2))
    hessian = np.block([[xx, xy], [xy, yy]])
    damping = DAMPING * (np.trace(hessian, axis1=1, axis2=2) + 1)
    inverse = np.linalg.inv(hessian + damping[:, None, None] * np.eye(6, dtype=np.float32))
    for _ in range(steps):
        error, inside = resample(second, warps)
        error -= first
        error *= inside
        error = error.reshape(count, -1)
        gradient = np.hstack([(across * error) @ points.T, (down * error) @ points.T])
        step = STEP_LENGTH * (inverse @ gradient[:, :, None]).reshape(count, 2, 3)
        warps = warps - warps[:, :, :2] @ step
    return warps, correlation(first, *resample(second, warps))


def best_shifts(first: Floats, second: Floats) -> Floats:
    """(n, 2): the shift across and down, in pixels, from each first image to its second.

    The peak of the cross-correlation: unlike `align`, it needs no good guess.
    """
    count, side, _ = first.shape
    surface = fft.irfft2(fft.rfft2(second) * fft.rfft2(first).conj(), s=(side, side))
    down, across = np.divmod(surface.reshape(count, -1).argmax(axis=1), side)
    return ((np.column_stack([across, down]) + side // 2) % side - side // 2).astype(np.float32)


def motions(stack: Floats) -> Floats:
    """(n, 6, side * side): how each image changes with each term of a warp."""
    points = _points(stack.shape[1])
    return np.concatenate([slope[:, None] * points for slope in _slopes(stack)], axis=1)


def _slopes(stack: Floats) -> tuple[Floats, Floats]:
    """Flattened derivatives across and down, per unit of the frame."""
    count, side, _ = stack.shape
    difference = (np.eye(side, k=1, dtype=np.float32) - np.eye(side, k=-1, dtype=np.float32)) * (side / 4)
    difference[[0, -1]] = 0
    across = stack @ np.ascontiguousarray(difference.T)
    return across.reshape(count, -1), (difference @ stack).reshape(count, -1)
