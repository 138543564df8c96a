"""What a camera gives when it sees nothing: no light, too much, or a cover over the lens."""

import math
from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from fieldsight.arrays import Pixels
from fieldsight.images.corruptions.fields import clouds, rounded
from fieldsight.images.preprocess import Preprocess

# Light turns red through a hand.
GLOWS = ((6, 6, 6), (40, 40, 40), (120, 120, 120), (245, 245, 245), (50, 18, 14), (160, 60, 45))
# The sensor's grain, its size in pixels, and how uneven the glow is.
TEXTURES = ((0, 1, 0), (1, 1, 0.2), (4, 1, 0.2), (2, 2.5, 0.1))


def blank_frames(preprocess: Preprocess) -> Iterator[Pixels]:
    rng, size = np.random.default_rng(0), (preprocess.width, preprocess.height)
    for colour, (grain, coarseness, unevenness) in product(GLOWS, TEXTURES):
        glow = (1 + unevenness * clouds(size, 3, rng))[:, :, None] * colour
        noise = rng.normal(0, grain, [math.ceil(side / coarseness) for side in size[::-1]])
        yield rounded(glow + cv2.resize(noise, size)[:, :, None])
