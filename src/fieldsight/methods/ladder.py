"""Spending --time: ever costlier steps under one clock, each kept only if it does better inside train."""

import hashlib
import time
from dataclasses import dataclass, replace

import numpy as np

from fieldsight.arrays import Bools, Ints
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding
from fieldsight.methods.advice import advice_finding, learning_curves
from fieldsight.methods.blend import Yardstick
from fieldsight.methods.cheap_steps import CheapSteps, Standing
from fieldsight.methods.classifier import Classifier
from fieldsight.methods.frozen import fit_frozen
from fieldsight.methods.job import Job, Network
from fieldsight.methods.teacher import Lessons
from fieldsight.methods.tuning import Tuned, examples_for, samples, taught, tune
from fieldsight.progress import announce
from fieldsight.stats.stratify import deal
from fieldsight.training.story import Rung, Story

HELD_OUT_SHARE = 1 / 6
MOST_HELD_OUT = 1500  # they are scored ten times, and more would take the time for training
HELD_OUT_LOSS, ASKED = "held_out_loss", "asked"
LEAST_TUNING_SECONDS = 12  # importing torch and two exports take most of these


@dataclass(frozen=True)
class Depth:
    """How far beyond the default fit to go."""

    deadline: float  # on `time.monotonic`
    validation: int  # images that the model must still score by then
    normal: int | None = None
    paste: bool = False
    lessons: Lessons | None = None


def climb(job: Job, network: Network, depth: Depth) -> tuple[Network, Classifier, Story]:
    start, train = time.monotonic(), job.train.dataset
    if depth.paste and not any(
        mask and label != depth.normal
        for mask, label in zip(train["mask"], train.labels().codes, strict=True)
        if depth.normal is not None
    ):
        raise FieldsightError(
            "--paste needs a good class, and masks for some defects in train. A table can name them in a "
            "mask column."
        )
    first = standing = Standing(*fit_frozen(job, network))
    took, labels = time.monotonic() - start, train.labels()
    scored = np.isfinite(first.classifier.fold_logits).all(axis=1) & ~train.from_review
    held_out, shares = hold_out(job, scored), np.bincount(labels.codes) / len(train)
    if not len(held_out):
        note = Finding(
            "not_fine_tuned",
            "Train has too few groups to hold some out, so --time could try nothing further.",
        )
        return first.network, replace(first.classifier, notes=(*first.classifier.notes, note)), Story()
    yardstick = Yardstick(labels.codes[held_out], shares)
    story = Story(
        [
            Rung(
                "the default fit",
                "folds",
                None,
                Yardstick(labels.codes[scored], shares).loss(first.classifier.fold_logits[scored]),
                True,
                took,
            )
        ]
    )
    key = _key(job, depth)
    tuned = Tuned(
        [], [Finding("not_fine_tuned", "--time left too little after the default fit to go further.")], []
    )
    notes = []

    # The cheap steps take about as long as the default fit's head, and at least a few seconds.
    if depth.deadline - time.monotonic() > LEAST_TUNING_SECONDS + min(len(train) / 80, 20):
        steps = CheapSteps(job, first, depth.deadline)
        steps.compare_remedies()
        flips = steps.flips()
        announce("Drawing learning curves")
        curve, advice = learning_curves(steps.problem, labels.names, job.seed)
        standing = steps.climb(open_choice=first.network.precision == "fp32" and not job.prune)
        # No remedy did reliably better than none for the network, whose bias the hold-out sets anyway.
        remedy = "none" if job.imbalance == "auto" else job.imbalance
        examples = examples_for(
            job,
            standing.network.extractor.preprocess,
            held_out,
            depth.normal,
            remedy,
            flips,
            paste=depth.paste,
        )
        if depth.lessons:
            examples = taught(examples, job, depth.lessons, depth.deadline - time.monotonic())
        story = Story([*story.rungs, *steps.rungs], [], curve, advice, samples(examples))
        notes.append(advice_finding(advice))
        del steps
        if depth.deadline - time.monotonic() > LEAST_TUNING_SECONDS:
            tuned = tune(job, standing, examples, yardstick, key, depth.deadline, depth.validation)

    network, classifier = _joined(standing, tuned, held_out)
    frozen, default = (yardstick.loss(found.classifier.fold_logits[held_out]) for found in (standing, first))
    loss = frozen if tuned.loss is None else tuned.loss
    rungs = [*story.rungs, *tuned.rungs]
    if default < loss:
        rungs.append(Rung("back to the default fit", "hold-out", loss, default, True, 0))
        network, classifier, loss = first.network, first.classifier, default
    if depth.lessons and not isinstance(depth.lessons.teacher, str) and classifier is not first.classifier:
        # This teacher may have learned the hold-out's labels, so the student's scores there prove nothing.
        classifier = replace(classifier, fold_logits=np.full_like(classifier.fold_logits, np.nan))
    notes.insert(
        0,
        Finding(
            "ladder",
            f"On {len(held_out):,} images held out inside train, --time took the class-balanced log loss "
            f"from {default:.3f} to {loss:.3f}. They also chose among the steps, which flatters that.",
        ),
    )
    network = replace(network, choices={**network.choices, HELD_OUT_LOSS: loss, ASKED: key})
    return (
        network,
        replace(classifier, notes=(*notes, *tuned.findings, *classifier.notes)),
        replace(story, rungs=rungs, curve=tuned.curve),
    )


def hold_out(job: Job, scored: Bools) -> Ints:
    train = job.train.dataset
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(train))
    side = deal(train.labels().codes, train.groups, (1 - share, share), job.seed)
    return np.flatnonzero((side == 1) & scored)


def _joined(standing: Standing, tuned: Tuned, held_out: Ints) -> tuple[Network, Classifier]:
    network, classifier = standing.network, standing.classifier
    if tuned.graph is None:
        return network, classifier
    # Only the hold-out was scored without the network having learned it.
    logits = np.full_like(classifier.fold_logits, np.nan)
    logits[held_out] = tuned.logits
    choices = {**network.choices, "frozen_backbone": network.name, "network_share": tuned.share}
    return replace(network, name=tuned.backbone, choices=choices), replace(
        classifier, graph=tuned.graph, fold_logits=logits
    )


def _key(job: Job, depth: Depth) -> str:
    """The same for two runs that differ only in their time."""
    train, lessons = job.train.dataset, depth.lessons
    taught_by = lessons and (
        getattr(lessons.teacher, "id", lessons.teacher),
        lessons.unlabelled and lessons.unlabelled["hash"],
    )
    wishes = {name: value for name, value in vars(job).items() if name not in ("train", "cache")}
    groups = np.unique(train.groups, return_inverse=True)[1].tolist()
    inputs = (
        train["hash"],
        train["label"],
        groups,
        list(map(bool, train["mask"])),
        wishes,
        depth.normal,
        depth.paste,
        taught_by,
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
