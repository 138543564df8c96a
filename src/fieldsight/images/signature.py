"""The small grey thumbnail that stands for an image when looking for copies and repeated shots."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldsight.arrays import Ints, Pixels

SIGNATURE_SHAPE = (80, 80)
# Decode to at least this many pixels a side, so that the thumbnail averages and never enlarges.
SOURCE_SIDE = 128


def signature(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Squeeze a whole grey image, of any size and aspect, into `SIGNATURE_SHAPE`."""
    rows, columns = SIGNATURE_SHAPE
    # Enlarging by area leaves steps, which would pass for texture.
    method = cv2.INTER_CUBIC if max(grey.shape) < rows else cv2.INTER_AREA
    return np.asarray(cv2.resize(grey, (columns, rows), interpolation=method), dtype=np.uint8)


@dataclass(frozen=True)
class SignatureList:
    """Signatures that are stacked only as they are asked for: all 100,000 of a large set take 640 MB."""

    items: NDArray[np.object_]  # of bytes

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Ints) -> Pixels:
        return np.frombuffer(bytearray().join(self.items[rows]), np.uint8).reshape(-1, *SIGNATURE_SHAPE)


Signatures = Pixels | SignatureList
