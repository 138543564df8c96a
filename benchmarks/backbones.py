"""Candidates for the default backbone: macro recall in group folds inside train, and speed.

No test row is read.
"""

import time
from functools import partial

import numpy as np
from common import SETS, header, row

from fieldsight.dataset.dataset import TRAIN
from fieldsight.dataset.grouping import Grouping
from fieldsight.dataset.reading import Source
from fieldsight.images.formats import MAX_MEGAPIXELS
from fieldsight.images.preprocess import Preprocess
from fieldsight.methods.classifier import fit_classifier
from fieldsight.nets.catalogue import DEFAULT_BACKBONE, Backbone, backbone_graph
from fieldsight.parallel import batched, map_ordered
from fieldsight.project.intake import take_in
from fieldsight.project.records import Settings
from fieldsight.runtime.features import Extractor
from fieldsight.runtime.model import BATCH
from fieldsight.runtime.session import Session

CANDIDATES = [
    *(Backbone(DEFAULT_BACKBONE, size) for size in (192, 208, 224)),
    *(Backbone("mobilenetv3_large_100.ra_in1k", size) for size in (160, 224)),
]


def logits(session: Session, preprocess: Preprocess, paths: list[str]) -> object:
    return session.run(np.array([preprocess(path) for path in paths]))


training = {
    name: take_in(
        None, Source(str(table), str(root)), Settings(Grouping((group,) if group else ())), 0
    ).state.dataset.part(TRAIN)
    for name, (table, root, group) in SETS.items()
}
header("backbone", "px", *SETS, "images/s")
for backbone in CANDIDATES:
    preprocess = Preprocess(backbone.size, backbone.size)
    extractor = Extractor(backbone_graph(backbone), preprocess, None, MAX_MEGAPIXELS)
    fitted = {name: fit_classifier(train, extractor, "auto", 0) for name, train in training.items()}
    session, paths = Session(fitted["TrashNet"].graph, ["logits"]), training["TrashNet"]["path"]
    start = time.perf_counter()
    list(map_ordered(partial(logits, session, preprocess), batched(paths, BATCH)))
    speed = len(paths) / (time.perf_counter() - start)
    row(
        backbone.name,
        backbone.size,
        *(f"{c.summary.fold_recall:.3f}" for c in fitted.values()),
        f"{speed:.0f}",
    )
