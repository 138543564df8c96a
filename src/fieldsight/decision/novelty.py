"""How far from the training images an image may lie before a person should see it."""

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.stats.bounds import misses_allowed

# The share of the model's own images that are called unfamiliar lies between these.
FEWEST, MOST = 0.01, 0.02
STRAY = 5  # times the 90% quantile; of four sets' own images, one group of tiles reached it


def novelty_limit(novelty: Floats, groups: Ints) -> float:
    """From held-out images. It is as tight as their groups show, at 95%, to flag no more than MOST.

    A blank frame or a stranger among them is left out, or it would raise the limit to pass all of its kind.
    """
    own = novelty <= STRAY * abs(np.quantile(novelty, 0.9, method="lower"))
    count = len(np.unique(groups[own]))
    flagged = max(misses_allowed(count, 1 - MOST) / count, FEWEST)
    return float(np.quantile(novelty[own], 1 - flagged, method="higher"))
