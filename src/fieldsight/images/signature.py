"""The small grey thumbnail that stands for an image when looking for copies and repeated shots."""

import cv2
import numpy as np
from numpy.typing import NDArray

SIGNATURE_SHAPE = (80, 80)
# Decode to at least this many pixels a side, so that the thumbnail averages and never enlarges.
SOURCE_SIDE = 128


def signature(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Squeeze a whole grey image, of any size and aspect, into `SIGNATURE_SHAPE`."""
    rows, columns = SIGNATURE_SHAPE
    # Enlarging by area leaves steps, which would pass for texture.
    method = cv2.INTER_CUBIC if max(grey.shape) < rows else cv2.INTER_AREA
    return np.asarray(cv2.resize(grey, (columns, rows), interpolation=method), dtype=np.uint8)
