"""What models make of images that they were never meant for: unfamiliar.py FOLDER [MODEL]...

A classifier's figure is the share that is wrong and automatic; a detector's, the share passed as good with
no review. Projects are kept in FOLDER.
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import strangers
from common import DATA, SETS, header, row
from onnx.utils import Extractor

import fieldsight
from fieldsight.images.preprocess import Preprocess
from fieldsight.project.models import model_folder
from fieldsight.project.project import Project
from fieldsight.runtime.session import Session

SOURCES = {**SETS, "Office": (DATA / "office.csv", DATA, None)}
MODELS = {
    **{name: (table, {"root": root, "group": group}) for name, (table, root, group) in SOURCES.items()},
    "TrashNet-robust": (DATA / "trashnet.csv", {"robust": True}),
    "bottle detector": (DATA / "bottle", {}),
    "tiles detector": (SETS["tiles"][0], {"group": "tile", "normal": "Free", "method": "patchcore"}),
}
FILTERS = {"pencil": strangers.pencil, "outline": strangers.outline, "cartoon": strangers.cartoon}


def spread(items, most):
    return items[:: -(-len(items) // most)]


def slipped(model, images, labels=None):
    found = model.predict(images)
    predicted = np.array(found.predicted)
    wrong = predicted == model.card.normal if model.card.is_detector else predicted != np.array(labels)
    return f"{np.mean(wrong & (np.array(found.action) == 'auto')):.1%}"


def added_latency(model, image):
    """Of the graph with `novelty`, over that of one cut down to `logits`. The two take turns."""
    bare = Extractor(onnx.shape_inference.infer_shapes(onnx.load_from_string(model.graph)))
    sessions = (
        Session(bare.extract_model(["image"], ["logits"]).SerializeToString(), ["logits"]),
        Session(model.graph, ["logits", "novelty"]),
    )
    shares = []
    for batch, rounds in ((1, 150), (8, 25)):
        times = np.zeros((rounds, 2))
        for turn, side in np.ndindex(times.shape):
            start = time.perf_counter()
            sessions[side].run(np.stack([image] * batch), alone=batch == 1)
            times[turn, side] = time.perf_counter() - start
        shares.append(f"{np.median(times[:, 1] / times[:, 0]) - 1:.1%}")
    return " / ".join(shares)


others = {
    name: [root / path for path in pl.read_csv(table)["path"]] for name, (table, root, _) in SOURCES.items()
}
icon_labels, icons = strangers.icons()
header(
    "model", "own test images unfamiliar", *others, "failed frames", "icons", *FILTERS, "latency, batch 1 / 8"
)
for name in sys.argv[2:] or MODELS:
    project, (data, options) = Path(sys.argv[1], name), MODELS[name]
    if not project.exists():
        fieldsight.fit(data, project=project, **options)
    model, test = fieldsight.load(model_folder(project, None)), Project(project).dataset().part("test")
    most = 40 if model.card.is_detector else 500
    if model.card.is_detector:
        test = test.take(np.array(test["label"]) == model.card.normal)
    paths, labels = (spread(test[column], most // 3) for column in ("path", "label"))
    photos = list(map(Preprocess(strangers.SIDE, strangers.SIDE), paths))
    row(
        name,
        f"{model.predict(test['path']).reason.count('unfamiliar') / len(test):.1%} of {len(test)}",
        *(
            "" if name.startswith(other) else slipped(model, spread(files, most))
            for other, files in others.items()
        ),
        slipped(model, strangers.failed_frames(photos)),
        slipped(model, icons, icon_labels),
        *(slipped(model, map(draw, photos), labels) for draw in FILTERS.values()),
        "" if model.card.is_detector else added_latency(model, model.card.preprocess(paths[0])),
    )
