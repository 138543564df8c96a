"""From a graph's coarse map to places in the original image."""

import cv2
import numpy as np

from fieldsight.arrays import Floats
from fieldsight.images.preprocess import Preprocess

SEARCHED_SIDE = 4  # times the map's own, when looking for the peak


def over_frame(
    heat: Floats, preprocess: Preprocess, size: tuple[int, int], width: int, height: int
) -> Floats:
    """The map at `width` x `height`, over the part that was used of an image of this `size`.

    A strided convolution centres cell i on pixel i x stride, not half a cell further on.
    """
    content = np.array(preprocess.content(size)) / (preprocess.width, preprocess.height)
    across, down = content * heat.shape[::-1] / (width, height)
    return np.asarray(
        cv2.warpAffine(
            np.asarray(heat, np.float32),
            np.array([[across, 0, across / 2], [0, down, down / 2]]),
            (width, height),
            flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        ),
        np.float32,
    )


def located(heat: Floats, preprocess: Preprocess, size: tuple[int, int]) -> tuple[int, ...]:
    """The peak's x and y, then the box around all that is joined to it and over half its height."""
    height, width = (SEARCHED_SIDE * side for side in heat.shape)
    fine = over_frame(heat, preprocess, size, width, height)
    row, column = divmod(int(fine.argmax()), width)
    high = (fine >= (fine[row, column] + min(np.median(heat), fine[row, column])) / 2).astype(np.uint8)
    box = np.reshape(cv2.floodFill(high, None, (column, row), [2], flags=8)[3], (2, 2))
    frame = np.reshape(preprocess.frame(size), (2, 2))
    scale = frame[1] / (width, height)
    peak = frame[0] + (np.array([column, row]) + 0.5) * scale
    start, end = np.floor(box[0] * scale), np.minimum(np.ceil(box.sum(axis=0) * scale), frame[1])
    return tuple(map(int, (*peak, *(frame[0] + start), *(end - start))))
