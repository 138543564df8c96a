"""The ladder's costly steps: a fine-tuned network, judged on one hold-out inside train."""

import hashlib
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.errors import FieldsightError, needing
from fieldsight.findings import Finding
from fieldsight.graphs.quantise import quantised
from fieldsight.images.preprocess import Preprocess, resize
from fieldsight.methods.blend import Yardstick
from fieldsight.methods.cheap_steps import Standing
from fieldsight.methods.frozen import LARGER
from fieldsight.methods.job import Job
from fieldsight.methods.kernel_head import FOLDS
from fieldsight.methods.teacher import Lessons, teacher_logits
from fieldsight.nets.catalogue import DEFAULT_BACKBONE
from fieldsight.parallel import map_ordered
from fieldsight.report.thumbnails import data_url, jpeg
from fieldsight.runtime.session import Session
from fieldsight.stats.stratify import group_folds
from fieldsight.training.examples import COPIES, UNLABELLED, Examples
from fieldsight.training.story import Point, Rung

if TYPE_CHECKING:
    from fieldsight.training.loop import Training

LATENCY_MARGIN = 0.9
SAMPLE_SIDE, SAMPLED_CLASSES = 128, 3
CALIBRATION_IMAGES = 100


@dataclass(frozen=True)
class Tuned:
    rungs: list[Rung]
    findings: list[Finding]
    curve: list[Point]
    backbone: str = ""
    graph: bytes | None = None  # the blend; None where no stage did better
    loss: float | None = None  # its, on the hold-out
    logits: Floats | None = None  # there too, cross-fitted
    share: float = 0


def examples_for(
    job: Job,
    preprocess: Preprocess,
    held_out: Ints,
    normal: int | None,
    remedy: str,
    flips: int,
    *,
    paste: bool,
) -> Examples:
    train = job.train.dataset
    labels = train.labels()
    fitted = np.flatnonzero(~np.isin(train.groups, train.groups[held_out]))
    return Examples(
        train["path"],
        train["mask"],
        labels.codes.astype(np.int64),
        fitted,
        held_out,
        len(labels.names),
        normal,
        preprocess,
        job.max_megapixels,
        job.seed,
        remedy,
        flips,
        job.robust,
        paste,
    )


def taught(examples: Examples, job: Job, lessons: Lessons, seconds: float) -> Examples:
    """With the teacher's logits, and with the unlabelled images that resemble no held-out one."""
    extra = lessons.unlabelled
    if extra:
        extra = extra.take(~np.isin(extra.groups, job.train.dataset.groups[examples.held_out]))
    paths = extra["path"] if extra else []
    fitted = np.concatenate([examples.fitted, len(examples.paths) + np.arange(len(paths))])
    teacher = np.zeros((len(examples.paths) + len(paths), examples.classes))
    teacher[fitted] = teacher_logits(job, lessons.teacher, examples.fitted, extra, seconds)
    labels = np.concatenate([examples.labels, np.full(len(paths), UNLABELLED)])
    return replace(
        examples,
        paths=[*examples.paths, *paths],
        masks=[*examples.masks, *[None] * len(paths)],
        labels=labels,
        fitted=fitted,
        teacher=teacher,
    )


def tune(
    job: Job,
    standing: Standing,
    examples: Examples,
    yardstick: Yardstick,
    key: str,
    deadline: float,
    validation: int,
) -> Tuned:
    start, frozen = time.monotonic(), standing.classifier.fold_logits[examples.held_out]
    best = yardstick.loss(frozen)
    try:
        backbone, training, ms, blend_ms = _affordable(job, standing, examples, key)
    except FieldsightError as error:
        return Tuned(
            [Rung("fine-tuning", "hold-out", best, None, False, time.monotonic() - start, str(error))],
            [Finding("not_fine_tuned", f"No network was fine-tuned. {error}")],
            [],
        )

    # The chosen weights are then exported, and run once more on the hold-out and on validation.
    scoring = (2 * ms * len(examples.held_out) + 1.5 * blend_ms * validation) / 1000
    afterwards = 3 + scoring + 10 * (standing.network.precision == "int8")
    stages = training.run(
        deadline - afterwards, lambda logits: yardstick.loss(yardstick.alone(logits)(logits, logits))
    )
    rungs, winner = [], None
    for trained in stages:
        loss = yardstick.best_blend(frozen, trained.logits)[1]
        rungs.append(
            Rung(
                trained.stage,
                "hold-out",
                best,
                loss,
                loss < best,
                trained.seconds,
                backbone.partition(".")[0],
            )
        )
        best, winner = (loss, trained) if loss < best else (best, winner)
    tuned = Tuned(rungs, _findings(training), training.curve)
    if winner is None:
        return tuned
    graph = _at_precision(training.graph(winner.weights), standing, examples)
    session = Session(graph, ["logits"])
    logits = np.concatenate(
        list(
            map_ordered(
                lambda row: session.run(examples.copy(row, 0)[0][None])[0], examples.held_out.tolist()
            )
        )
    )
    blend, loss = yardstick.best_blend(frozen, logits)
    if not loss < yardstick.loss(frozen):  # rounding to int8 can undo the gain
        return replace(tuned, rungs=[replace(rung, kept=False) for rung in rungs])
    folds = group_folds(yardstick.labels, job.train.dataset.groups[examples.held_out], FOLDS, job.seed)
    return replace(
        tuned,
        backbone=backbone,
        graph=blend.graph(standing.classifier.graph, graph),
        loss=loss,
        logits=yardstick.cross_fitted(frozen, logits, folds),
        share=blend.share,
    )


def samples(examples: Examples) -> list[str]:
    """All copies of one image from each of the rarest classes."""
    labels = examples.labels[examples.fitted]
    names, first, counts = np.unique(labels, return_index=True, return_counts=True)
    rows = [
        examples.fitted[first[at]] for at in np.argsort(counts, kind="stable") if names[at] != UNLABELLED
    ][:SAMPLED_CLASSES]
    numbers = range(0, 2 * COPIES, 2) if examples.robust else range(COPIES)
    copies = (np.ascontiguousarray(examples.copy(row, number)[0]) for row in rows for number in numbers)
    return [data_url(jpeg(resize(pixels, SAMPLE_SIDE, SAMPLE_SIDE))) for pixels in copies]


def _affordable(
    job: Job, standing: Standing, examples: Examples, key: str
) -> tuple[str, "Training", float, float]:
    """The first backbone that fits the budget beside the frozen classifier, its time, and their sum."""
    with needing("train"):
        from fieldsight.training.loop import Training
    image = examples.copy(0, 0)[0]
    taken = Session(standing.classifier.graph, ["logits"]).latency(image)
    for backbone in [job.backbone] if job.backbone else [LARGER.name, DEFAULT_BACKBONE]:
        name = hashlib.sha256(
            repr((key, backbone, examples.preprocess, examples.remedy, examples.flips)).encode()
        ).hexdigest()[:16]
        training = Training(backbone, examples, job.cache and job.cache / f"training-{name}.pt")
        ms = Session(training.graph(), ["logits"]).latency(image)
        # The default budget is no order: a busy machine must not cost the user the minutes that they lent.
        if taken + ms < LATENCY_MARGIN * job.budget_ms or (job.latency is None and backbone != LARGER.name):
            return backbone, training, ms, taken + ms
    raise FieldsightError(
        f"A second network would take {taken + ms:.1f} ms in all, and the budget is {job.budget_ms:g}."
    )


def _at_precision(graph: bytes, standing: Standing, examples: Examples) -> bytes:
    if standing.network.precision != "int8":
        return graph
    rows = np.random.default_rng(examples.seed).permutation(examples.fitted)[:CALIBRATION_IMAGES]
    return quantised(graph, (examples.copy(row, 0)[0] for row in rows))


def _findings(training: "Training") -> list[Finding]:
    findings = []
    if training.resumed_at:
        findings.append(
            Finding(
                "resumed", f"Training went on from step {training.resumed_at:,} of a run that was stopped."
            )
        )
    if training.diverged:
        findings.append(
            Finding(
                "loss_not_finite",
                "The loss stopped being finite, so training ended early and fell back to the last good "
                "model. Another --seed may go further.",
            )
        )
    return findings
