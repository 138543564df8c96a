"""A classifier that is as much work to run as the fitted one will be, and has learned nothing."""

import numpy as np

from fieldsight.arrays import Floats
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.policy import Policy
from fieldsight.graphs.quantise import with_int8_weights
from fieldsight.images.blanks import blank_frames
from fieldsight.methods.classifier import MAX_CENTRES
from fieldsight.methods.graph import classifier_graph
from fieldsight.methods.job import Network
from fieldsight.methods.kernel_head import Head, Recipe
from fieldsight.runtime.card import FORMAT, Card, Training
from fieldsight.runtime.embedding import DIMENSIONS, TELLING_DIMENSIONS, Blanks, Embedded, Projection
from fieldsight.runtime.model import Model


def stand_in(network: Network, images: int, classes: tuple[str, ...]) -> Model:
    """The head takes up to a third of a small model's time, so timing a backbone alone would mislead."""
    extractor, centres = network.extractor, min(images, MAX_CENTRES)
    frames = list(blank_frames(extractor.preprocess))
    features = extractor.of_pixels(frames[:1]).shape[-1]

    wide, short = min(DIMENSIONS, centres), min(TELLING_DIMENSIONS, centres)
    mean, blanks = _noise(features), Blanks(_noise(len(frames), features), _noise(len(frames)))
    telling = Projection(mean, mean, _noise(features, short), shortcut=_noise(wide, short))
    graph = classifier_graph(
        extractor.graph,
        Projection(mean, mean, _noise(features, wide), telling, blanks),
        Embedded(
            _noise(centres, wide),
            _noise(centres),
            Embedded(_noise(centres, short), _noise(centres), reach=1 + _noise(centres)),
        ),
        Head(
            Recipe(),
            _noise(centres, len(classes)),
            _noise(len(classes)),
            _noise(0),
            _noise(0),
            _noise(0) > 0,
            0,
        ),
    )
    card = Card(
        format=FORMAT,
        id="stand-in",
        created="",
        method="classifier",
        backbone=network.name,
        precision=network.precision,
        latency_ms=0,
        classes=classes,
        normal=None,
        preprocess=extractor.preprocess,
        calibrator=Calibrator(),
        policy=Policy((1.0,) * len(classes)),
        training=Training({}, {}, (), None, False, (), 0),
        graph_sha256="",
    )
    return Model(card, with_int8_weights(graph) if network.precision == "int8" else graph)


def _noise(*shape: int) -> Floats:
    return np.random.default_rng(0).random(shape, np.float32) / 1000
