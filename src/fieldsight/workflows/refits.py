"""Fitting a model's method again on some of its images. Each fit gets its thresholds from its own folds."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.reading import Surveyed
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.choose_policy import choose_policy
from fieldsight.decision.decide import decided
from fieldsight.decision.goal import Goal
from fieldsight.decision.policy import Policy
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import calibrated
from fieldsight.findings import Finding
from fieldsight.methods.classifier import Fitted, fit_plain, flipped_views
from fieldsight.methods.detector import fit_detector
from fieldsight.methods.hardening import copies_for, fit_hardened
from fieldsight.methods.job import Job
from fieldsight.nets.catalogue import Backbone, backbone_graph
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.project.project import Project
from fieldsight.runtime.card import Card
from fieldsight.runtime.features import Extractor, flips
from fieldsight.runtime.model import Model
from fieldsight.tables.categories import positions
from fieldsight.workflows.calibrating import calibrate_scores
from fieldsight.workflows.drafting import SUSPECT_ABOVE
from fieldsight.workflows.scoring import labelled, score

LEAST_GOOD_GROUPS = 5


class Refits(Protocol):
    findings: list[Finding]

    def mixed(self) -> LabelledPredictions:
        """Out-of-fold decisions on every image."""

    def decide(self, learned: Bools, judged: Ints) -> LabelledPredictions | None:
        """Decisions on some rows by a fit on others, or None if those are too few."""


class ClassifierRefits:
    """Heads on cached features of the pretrained backbone: a tuned one has seen what is held out."""

    def __init__(self, project: Project, card: Card, images: Surveyed, seed: int) -> None:
        self._card, self._pool, self._seed = card, images.dataset, seed
        self._classes = tuple(dict.fromkeys([*card.classes, *self._pool.labels().names]))
        try:
            backbone = Backbone(card.backbone, card.preprocess.width)
            graph = backbone_graph(backbone)
        except FieldsightError:  # a network of the model's own making
            backbone = Backbone()
            graph = backbone_graph(backbone)
        preprocess = replace(card.preprocess, width=backbone.size, height=backbone.size)
        self._extractor = Extractor(graph, preprocess, project.cache, project.settings().max_megapixels)
        self.findings = _about(f"a new head on the pretrained {backbone.name} at {backbone.size} px, in fp32")

    def mixed(self) -> LabelledPredictions:
        _, folds, policy = self._fit(self._pool)
        return decided(folds, policy)

    def decide(self, learned: Bools, judged: Ints) -> LabelledPredictions | None:
        train, images = self._pool.take(learned), self._pool.take(judged)
        if len(np.unique(train.groups)) < 2 or len(train.labels().names) < 2:
            return None
        fitted, _, policy = self._fit(train)
        blocks = self._extractor.blocks(images["path"], images["hash"], flips(flipped_views(self._pool)))
        outputs = [fitted.outputs(block[:, 0]) for block in blocks]
        return decided(self._rows(train, images, *map(np.concatenate, zip(*outputs, strict=True))), policy)

    def _fit(self, train: Dataset) -> tuple[Fitted, LabelledPredictions, Policy]:
        imbalance = str(self._card.training.choices.get("remedy") or "auto")
        fitted = fit_plain(train, self._extractor, imbalance, self._seed)
        if self._card.training.choices.get("robust"):
            copies = copies_for(sum(self._card.training.images.values()))
            fitted = fit_hardened(train, self._extractor, fitted.head.recipe, copies, self._seed, fitted)
        folds = self._rows(train, train, fitted.head.fold_logits, fitted.head.fold_novelty)
        weights = np.ones(len(self._classes))
        weights[positions(train.labels().names, self._classes)] = fitted.weights
        goal = _within_reach(self._card.policy.goal, folds)
        policy = choose_policy(folds, goal, weights=tuple(weights.tolist()), seed=self._seed)[0]
        return fitted, folds, policy

    def _rows(self, train: Dataset, images: Dataset, logits: Floats, novelty: Floats) -> LabelledPredictions:
        every = np.full((len(images), len(self._classes)), -np.inf)
        every[:, positions(train.labels().names, self._classes)] = logits
        card = replace(self._card, classes=self._classes, policy=Policy())
        return calibrated(labelled(card, self._classes, images.frame, every, novelty), Calibrator())


class DetectorRefits:
    def __init__(self, project: Project, card: Card, images: Surveyed, seed: int) -> None:
        self._card, self._images = card, images
        limit = project.settings().max_megapixels
        self._job = Job(images, project.cache, limit, seed, card.preprocess.region, card.backbone)
        self._good = (images.dataset.frame["label"] == card.normal).to_numpy()
        self.findings = _about(f"a new {card.method} detector on {card.backbone}, at the default size")

    def mixed(self) -> LabelledPredictions:
        model, folds = self._fit(np.ones(len(self._good), bool))
        return decided(calibrated(folds, model.card.calibrator), model.card.policy)

    def decide(self, learned: Bools, judged: Ints) -> LabelledPredictions | None:
        if len(np.unique(self._images.dataset.groups[learned & self._good])) < LEAST_GOOD_GROUPS:
            return None
        model = self._fit(learned)[0]
        images = self._images.keep(np.isin(np.arange(len(learned)), judged))
        rows = score(model, images, (), self._job.max_megapixels)[0]
        return decided(calibrated(replace(rows, metadata={}), model.card.calibrator), model.card.policy)

    def _fit(self, learned: Bools) -> tuple[Model, LabelledPredictions]:
        card, train, good = self._card, self._images.keep(learned), self._good[learned]
        trusting = SUSPECT_ABOVE not in card.training.choices
        detector = fit_detector(replace(self._job, train=train), good, card.method, trust_good=trusting)
        folds = labelled(card, card.classes, train.dataset.frame, detector.scores, detector.novelty)
        evidence, goal = folds.take(np.flatnonzero(detector.fair)), _within_reach(card.policy.goal, folds)
        limit = detector.suspect_above or np.inf
        calibrator, policy, _ = calibrate_scores(evidence, goal, 0, self._job.seed, limit)
        refitted = replace(card, preprocess=detector.preprocess, calibrator=calibrator, policy=policy)
        return Model(refitted, detector.graph), folds


def _within_reach(goal: Goal, rows: LabelledPredictions) -> Goal:
    """Less the parts that speak of a class which only the held-out images have."""
    present = np.unique(rows.truth)
    if len(present) == 1:  # a detector's good images
        return Goal(false_alarms=goal.false_alarms, review=goal.review)
    labels = dict(zip(goal.recall, positions(list(goal.recall), rows.classes), strict=True))
    return replace(
        goal,
        recall={name: share for name, share in goal.recall.items() if labels[name] in present},
        false_alarms=goal.false_alarms if rows.normal in present else None,
    )


def _about(refit: str) -> list[Finding]:
    return [Finding("refits", f"Each refit is {refit}, and sets its thresholds in its own folds.")]
