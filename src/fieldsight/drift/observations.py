"""The few numbers that are kept of each image, so that drift can be judged without its pixels."""

import math
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fieldsight.arrays import Floats, Pixels
from fieldsight.predictions.decisions import REVIEW, Predictions

if TYPE_CHECKING:
    from fieldsight.runtime.model import Batch

SKETCH = 64  # random directions of the embedding; they keep distances to about a tenth
PIXEL_MEASURES = ("brightness", "contrast", "sharpness", "redness", "blueness")
# Projects and models store these bytes, so a change here needs new formats for both.
OBSERVATION = np.dtype(
    [
        *(
            (name, "<f4") for name in (*PIXEL_MEASURES, "novelty", "confidence", "score")
        ),  # NaN if it has none
        ("predicted", "<i2"),  # the class's position; -1 for an unreadable image
        ("review", "?"),
        ("sketch", "<f2", SKETCH),
    ]
)
Observations = NDArray[Any]


def observe(batch: "Batch") -> Observations:
    """What the pixels and the network show. `with_decisions` adds the rest."""
    found = np.zeros(len(batch.inputs), OBSERVATION)
    measures = np.array(
        [
            (np.nan,) * len(PIXEL_MEASURES) if isinstance(picture, str) else _measure(picture.pixels)
            for picture in batch.inputs
        ]
    )
    for name, values in zip(PIXEL_MEASURES, measures.T, strict=True):
        found[name] = values
    embedding = batch.outputs["embedding"]
    found["novelty"] = batch.outputs["novelty"]
    found["sketch"] = np.clip(embedding @ _directions(embedding.shape[1]), -6e4, 6e4)
    return found


def with_decisions(found: Observations, decisions: Predictions) -> Observations:
    score = getattr(decisions, "score", None)
    found["score"] = np.nan if score is None else score
    found["confidence"] = decisions.confidence
    found["predicted"] = [
        -1 if name is None else decisions.classes.index(name) for name in decisions.predicted
    ]
    found["review"] = [action == REVIEW for action in decisions.action]
    return found


def is_usable(found: Observations) -> NDArray[np.bool_]:
    return (found["predicted"] >= 0) & np.isfinite(found["sketch"]).all(axis=1)


def squared_distances(found: Observations) -> Floats:
    """Between the sketches of all pairs."""
    points = found["sketch"].astype(np.float32)
    points -= points.mean(axis=0)
    norms = np.einsum("ij,ij->i", points, points)
    distances = points @ (-2 * points.T)
    distances += norms
    distances += norms[:, None]
    return distances


def _measure(pixels: Pixels) -> tuple[float, ...]:
    """Of the network's input, so that only changes which reach the model count."""
    import cv2  # reading the log needs no OpenCV

    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    mean, deviation = (values.item() for values in cv2.meanStdDev(grey))
    # The added levels keep the ratios steady in a black frame.
    red, green, blue = (math.log(level + 4) for level in cv2.mean(pixels)[:3])
    # Steps of one pixel over steps of four: blur lowers this and noise raises it, whatever the contrast.
    fine, coarse = (
        cv2.norm(grey[step:], grey[:-step], cv2.NORM_L2SQR)
        + cv2.norm(grey[:, step:], grey[:, :-step], cv2.NORM_L2SQR)
        + 1
        for step in (1, 4)
    )
    return mean / 255, deviation / 255, math.sqrt(fine / coarse), red - green, blue - green


@cache
def _directions(dimensions: int) -> Floats:
    # NumPy promises that this generator's stream never changes, which stored sketches rely on.
    return (np.random.RandomState(0).normal(size=(dimensions, SKETCH)) / math.sqrt(SKETCH)).astype(np.float32)
