"""A quick, group-aware look at labelled images through the default backbone. It makes no model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.dataset.reading import Surveyed
from fieldsight.decision.calibrator import Calibrator
from fieldsight.findings import Finding
from fieldsight.images.preprocess import Preprocess, training_range
from fieldsight.methods.classifier import macro_recall, naive_findings, naive_recall, pose
from fieldsight.methods.kernel_head import RIDGES, Recipe, fit_head
from fieldsight.nets.catalogue import Backbone, backbone_graph
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.progress import announce
from fieldsight.runtime.features import Extractor
from fieldsight.stats.components import renumbered

CENTRES = 1024  # half a model's: the head's cost grows with their cube


@dataclass(frozen=True)
class Probe:
    scored: Ints  # the images whose class occurs in another fold
    rows: LabelledPredictions  # theirs, with out-of-fold probabilities
    distances: Floats  # from every image to the nearest in another fold
    findings: list[Finding]


def probe(images: Surveyed, cache: Path | None, max_megapixels: float, seed: int) -> Probe:
    backbone, dataset = Backbone(), images.dataset
    preprocess = Preprocess(backbone.size, backbone.size, None, training_range(images.records["value_range"]))
    extractor = Extractor(backbone_graph(backbone), preprocess, cache, max_megapixels)
    _, problem = pose(dataset, extractor, 1, CENTRES, seed, guarded=False)
    announce("Scoring each image from the other folds")
    head = fit_head(problem, Recipe(weighted=False), RIDGES[1:])
    classes, scored = dataset.labels().names, np.flatnonzero(head.scored)
    probabilities = Calibrator().apply(head.fold_logits)
    rows = LabelledPredictions(
        classes, problem.labels, renumbered(dataset.groups), dataset.frame["id"], probabilities=probabilities
    )
    findings = []
    if len(classes) > 1:
        findings = naive_findings(macro_recall(head, problem, 1), naive_recall(head, problem, 1, seed))
    return Probe(scored, rows.take(scored), head.fold_novelty, findings)
