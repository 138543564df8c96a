"""How far from the training images an image may lie before a person should see it."""

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.stats.bounds import misses_allowed

USUAL, MOST = 0.01, 0.02  # of the model's own images are called unfamiliar
STRAY = 5  # times the 90% quantile; of four sets' own images, one group of tiles reached it


def novelty_limit(novelty: Floats, groups: Ints) -> float:
    """From held-out images. Many groups allow a tighter limit, and under 50 it is the furthest image.

    A blank frame or a stranger among them is left out, or it would raise the limit to pass all of its kind.
    """
    own = novelty <= STRAY * abs(np.quantile(novelty, 0.9, method="lower"))
    count = len(np.unique(groups[own]))
    # One new group in `count` lies beyond all of these, and may be flagged whole.
    flagged = max(misses_allowed(count, 1 - MOST) / count, min(USUAL, MOST - 1 / count), 0)
    return float(np.quantile(novelty[own], 1 - flagged, method="higher"))
