"""Loading a model for the field: it must also run."""

from pathlib import Path

import numpy as np

from fieldsight.images.decode import Picture
from fieldsight.runtime.folder import GRAPH_FILE, damaged
from fieldsight.runtime.model import Model, load


def load_working(folder: Path) -> Model:
    """The model, with its sessions open, after it has decided on a made-up picture."""
    model = load(folder)
    size = model.card.preprocess.width, model.card.preprocess.height
    pixels = np.random.default_rng(0).integers(96, 160, (size[1], size[0], 3), np.uint8)
    for alone in (False, True):
        batch = model.infer([pixels], [Picture(pixels, size)], alone=alone)
        model.decide(batch)
    if not all(np.isfinite(values).all() for values in batch.outputs.values()):
        raise damaged(folder / GRAPH_FILE, "it gives scores that are not finite")
    return model
