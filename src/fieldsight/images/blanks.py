"""What a camera gives when it sees nothing: no light, too much, or a cover over the lens."""

from collections.abc import Iterator

import numpy as np

from fieldsight.arrays import Pixels
from fieldsight.images.corruptions.fields import clouds, rounded
from fieldsight.images.preprocess import Preprocess

LEVELS = (6, 40, 120, 245)
TINTS = ((1, 1, 1), (1, 0.4, 0.3))  # light turns red through a hand
TEXTURES = ((0, 0), (1, 0.2), (4, 0.2))  # the sensor's grain, and how uneven the glow is


def blank_frames(preprocess: Preprocess) -> Iterator[Pixels]:
    rng, size = np.random.default_rng(0), (preprocess.width, preprocess.height)
    for level in LEVELS:
        for tint in TINTS:
            for grain, unevenness in TEXTURES:
                glow = level * (1 + unevenness * clouds(size, 3, rng))
                yield rounded(glow[:, :, None] * tint + rng.normal(0, grain, (*glow.shape, 1)))
