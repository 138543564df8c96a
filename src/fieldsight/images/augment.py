"""Changed copies of a training image. None is cropped, since a crop could cut the defect away."""

import cv2
import numpy as np

from fieldsight.arrays import Bools, Pixels
from fieldsight.images.corruptions import TRAINED, Condition

LIGHT_CHANGE = 0.2  # of brightness and of contrast
RIM = 4  # pixels around a pasted defect, over which it fades
FLIPPED_AXES = ((), (1,), (0,), (0, 1))  # unchanged, mirrored, upside down, and turned half way


def relit(image: Pixels, rng: np.random.Generator) -> Pixels:
    contrast, gain = 1 + rng.uniform(-LIGHT_CHANGE, LIGHT_CHANGE, 2)
    mean = float(np.mean(cv2.mean(image)[:3]))
    levels = np.clip(((np.arange(256) - mean) * contrast + mean) * gain, 0, 255)
    return np.asarray(cv2.LUT(image, np.rint(levels).astype(np.uint8)), np.uint8)


def corrupted(image: Pixels, rng: np.random.Generator) -> Pixels:
    return Condition(TRAINED[rng.integers(len(TRAINED))], int(rng.integers(1, 5))).on_camera(image, rng)


def pasted(defective: Pixels, mask: Bools, good: Pixels) -> Pixels:
    """The defect on the good image, lit like its new surroundings.

    It keeps its place, as a chip needs an edge.
    """
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * RIM + 1, 2 * RIM + 1))
    wide = cv2.dilate(mask.astype(np.uint8), disc)
    around = cv2.dilate(wide, disc) - wide
    old, new = (np.array(cv2.mean(image, around)[:3]) + 1 for image in (defective, good))
    share = cv2.blur(wide.astype(np.float32), (RIM + 1, RIM + 1))[:, :, None]
    return np.rint(np.clip(good + share * (defective * (new / old) - good), 0, 255)).astype(np.uint8)
