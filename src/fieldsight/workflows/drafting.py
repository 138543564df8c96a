"""From the training images to a network with its card, by either kind of method."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from fieldsight.arrays import Bools
from fieldsight.dataset.dataset import VALIDATION
from fieldsight.dataset.reading import Source, Surveyed
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.goal import Goal
from fieldsight.decision.policy import Policy
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, about_images
from fieldsight.methods.canvas import Canvas
from fieldsight.methods.detector import Earlier, fit_detector
from fieldsight.methods.frozen import fit_frozen
from fieldsight.methods.job import Job, Network
from fieldsight.methods.ladder import ASKED, HELD_OUT_LOSS, Depth, climb
from fieldsight.methods.remembered import read_remembered
from fieldsight.predictions.decisions import ANOMALOUS
from fieldsight.project.project import Project
from fieldsight.project.seen import read_seen, seen_table
from fieldsight.runtime.card import FORMAT, Card, Method, Training, read_card
from fieldsight.runtime.model import read_graph
from fieldsight.training.story import Story

SUSPECT_ABOVE = "suspect_above"


@dataclass(frozen=True)
class Draft:
    """A network that still needs its calibrator and policy."""

    card: Card
    graph: bytes
    seen: pl.DataFrame  # training rows carry their out-of-fold `novelty`, and `logits` or `score`
    split_number: int
    calibration_source: Source | None = None
    files: dict[str, bytes] = field(default_factory=dict)  # further ones for the model's folder
    findings: list[Finding] = field(default_factory=list)
    story: Story | None = None


@dataclass(frozen=True)
class Drafting:
    job: Job
    training: Training  # less what the method finds
    seen: pl.DataFrame
    split_number: int

    def classifier(self, normal: str | None, network: Network, depth: Depth | None) -> Draft:
        network, classifier, story = (
            climb(self.job, network, depth) if depth else (*fit_frozen(self.job, network), None)
        )
        labels = self.job.train.dataset.labels()
        card = self._card(
            dict(zip(labels.names, np.bincount(labels.codes).tolist(), strict=True)),
            network.choices | classifier.summary.choices,
            method="classifier",
            backbone=network.name,
            precision=network.precision,
            normal=normal,
            preprocess=network.extractor.preprocess,
            policy=Policy(classifier.summary.weights),
        )
        seen = self.seen.with_columns(
            logits=pl.Series(classifier.fold_logits.astype(np.float32)), novelty=classifier.fold_novelty
        )
        return Draft(
            card,
            classifier.graph,
            seen,
            self.split_number,
            findings=[*network.findings, *classifier.findings()],
            story=story,
        )

    def detector(self, method: Method, normal: str, project: Project, *, trust_good: bool) -> Draft:
        train = self.job.train.dataset
        good = (train.frame["label"] == normal).to_numpy()
        asked = repr((self.job.backbone, self.job.latency, self.job.region, self.job.seed, trust_good))
        earlier = _extendable(project, self.job, good, asked) if method == "patchcore" else None
        detector = fit_detector(self.job, good, method, earlier, trust_good=trust_good)
        choices: dict[str, float | int | str | bool] = {
            "bank_rows": detector.canvas.bank_rows,
            ASKED: asked,
        }
        choices["first_images"] = earlier.first_images if earlier else int(good.sum())
        if detector.suspect_above is not None:
            choices[SUSPECT_ABOVE] = detector.suspect_above
        card = self._card(
            {normal: int(good.sum()), ANOMALOUS: int((~good).sum())},
            choices,
            method=method,
            backbone=detector.canvas.backbone,
            precision="fp32",
            normal=normal,
            preprocess=detector.preprocess,
            policy=Policy(),
        )
        suspects = np.flatnonzero(detector.suspects)
        findings = about_images(
            "suspect_good",
            "among the good ones, but odd enough to be kept out of the model as defective",
            train.ids(suspects[np.argsort(-detector.scores[suspects])]),
            "Move them out, or if they are good, fit with --trust-good.",
        )
        seen = self.seen.with_columns(
            score=np.where(detector.fair, detector.scores, np.nan), novelty=detector.novelty
        )
        return Draft(
            card,
            detector.graph,
            seen,
            self.split_number,
            None,
            detector.files,
            [*findings, *detector.findings],
        )

    def _card(
        self, counts: dict[str, int], choices: dict[str, float | int | str | bool], **found: Any
    ) -> Card:
        unshipped: dict[str, Any] = {
            "id": "the new model",
            "created": "",
            "latency_ms": 0,
            "graph_sha256": "",
            "calibrator": Calibrator(),
        }
        return Card(
            format=FORMAT,
            classes=tuple(counts),
            training=replace(self.training, images=counts, choices=choices),
            **unshipped,
            **found,
        )


def or_earlier(draft: Draft, project: Project) -> Draft:
    """The draft, unless a run on the same images with another --time did better on the same hold-out."""
    choices = draft.card.training.choices
    for entry in project.entries() if HELD_OUT_LOSS in choices else ():
        folder = project.models / entry.id
        with suppress(FieldsightError):  # a damaged model is no rival
            card = read_card(folder)
            theirs = card.training.choices
            if theirs.get(ASKED) == choices[ASKED] and float(theirs[HELD_OUT_LOSS]) < float(
                choices[HELD_OUT_LOSS]
            ):
                message = (
                    f"The network of {card.id} is kept: on the same hold-out its loss is "
                    f"{theirs[HELD_OUT_LOSS]:.3f}."
                )
                card = replace(card, training=replace(draft.card.training, choices=theirs))
                findings = [finding for finding in draft.findings if finding.kind != "earlier_kept"]
                draft = replace(
                    draft,
                    card=card,
                    graph=read_graph(folder, card),
                    seen=read_seen(folder).filter(pl.col("role") != VALIDATION),
                    findings=[Finding("earlier_kept", message), *findings],
                )
                choices = theirs
    return draft


def forgotten_options(card: Card, goal: Goal, project: Project) -> list[Finding]:
    """Each fit starts from the defaults, which a user who only means to refresh a model may not expect."""
    try:
        old = read_card(project.models / (project.field_model() or ""))
    except FieldsightError:  # there is none, or it is damaged
        return []
    options = [] if goal else old.policy.goal.options()
    if old.preprocess.region and not card.preprocess.region:
        options.append(f"--roi {','.join(map(str, old.preprocess.region))}")
    if old.method != card.method:
        options.append(f"--method {old.method}")
    message = f"Unlike {old.id}, which was in use, this model was made without {' '.join(options)}."
    return [Finding("options_not_kept", f"{message} To keep that, pass it again.")] if options else []


def having_seen(draft: Draft, unlabelled: Surveyed) -> Draft:
    """So that these images never test the model, even once they have labels."""
    rows = seen_table(unlabelled, [[] for _ in unlabelled.records], "unlabelled")
    return replace(draft, seen=pl.concat([draft.seen, rows], how="diagonal"))


def without_fold_evidence(draft: Draft) -> Draft:
    """A rendered image may stem from a training image in another fold, and flatter its score."""
    return replace(
        draft,
        seen=draft.seen.with_columns(logits=pl.Series(np.full_like(draft.seen["logits"].to_numpy(), np.nan))),
    )


def _extendable(project: Project, job: Job, good: Bools, asked: str) -> Earlier | None:
    """The newest model, if it is a PatchCore that was asked for in the same way and only gains good images.

    Its axes come from its first images, so it starts afresh once those have doubled.
    """
    entries = project.entries()
    if not entries:
        return None
    folder = project.models / entries[-1].id
    try:
        card, remembered = read_card(folder), read_remembered(folder)
    except FieldsightError:  # a damaged model is a reason to fit anew
        return None
    choices, preprocess = card.training.choices, card.preprocess
    if remembered is None or choices[ASKED] != asked or good.sum() > 2 * int(choices["first_images"]):
        return None
    same_range = job.preprocess(1, 1).value_range == preprocess.value_range
    if not same_range or not set(remembered.hashes) < set(job.train.dataset.take(good)["hash"]):
        return None
    canvas = Canvas(card.backbone, preprocess.width, preprocess.height, int(choices["bank_rows"]))
    return Earlier(card.id, canvas, remembered, int(choices["first_images"]))
