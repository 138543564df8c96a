"""A mask file as the pixels that are defective."""

import numpy as np

from fieldsight.arrays import Bools
from fieldsight.errors import UnreadableImageError
from fieldsight.images.decode import decode_mask
from fieldsight.images.preprocess import Region, resize

MOST_CLASSES = 32  # higher values are grey levels, whose soft edges and JPEG noise are cut off
SHAPE_TOLERANCE = 0.05


def defect_mask(path: str, size: tuple[int, int], frame: Region, width: int, height: int) -> Bools:
    """The `frame` of an image of this `size`, at `width` x `height`. The mask may have another scale."""
    values = decode_mask(path)
    scale = np.array(values.shape[::-1]) / size
    if abs(scale[0] / scale[1] - 1) > SHAPE_TOLERANCE:
        raise UnreadableImageError(
            f"it is {values.shape[1]}x{values.shape[0]}, but its image is {size[0]}x{size[1]}"
        )
    (x, y), (across, down) = np.rint(np.reshape(frame, (2, 2)) * scale).astype(int)
    marked = values > (0 if values.max() <= MOST_CLASSES else min(values.max() / 2, 127))
    part = 255 * marked[y : y + max(down, 1), x : x + max(across, 1)].astype(np.uint8)
    # A low bar keeps a hairline through shrinking.
    return resize(part, width, height) > (127 if part.shape[1] <= width else 32)
