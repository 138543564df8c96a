"""A teacher's answers on the images that a student learns from."""

from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Floats, Ints
from fieldsight.dataset.dataset import Dataset
from fieldsight.errors import FieldsightError
from fieldsight.methods.classifier import MAX_CENTRES, Fitted, pose
from fieldsight.methods.job import Job
from fieldsight.methods.kernel_head import RIDGES, Recipe, fit_head
from fieldsight.nets.catalogue import Backbone, backbone_graph
from fieldsight.progress import tracked
from fieldsight.runtime.features import flips
from fieldsight.runtime.model import Model
from fieldsight.runtime.session import Session

TEACHER_SIZE = 224
MOST_OF_THE_TIME = 0.6


@dataclass(frozen=True)
class Lessons:
    """What --distil asked for."""

    teacher: str | Model  # a timm name, or a model with the training images' classes
    unlabelled: Dataset | None = None  # its groups are those of the training images that it resembles


def teacher_logits(
    job: Job, teacher: str | Model, labelled: Ints, unlabelled: Dataset | None, seconds: float
) -> Floats:
    """For the `labelled` training rows, then for the unlabelled images.

    A pretrained teacher learns those rows alone.
    """
    train = job.train.dataset.take(labelled)
    paths = unlabelled["path"] if unlabelled else []
    if isinstance(teacher, Model):
        _require_time(teacher.card.latency_ms * (len(train) + len(paths)) / 1000, seconds)
        batches = teacher.run(
            tracked([*train["path"], *paths], "Asking the teacher", len(train) + len(paths)),
            job.max_megapixels,
        )
        return (
            np.concatenate([batch.outputs["logits"] for batch in batches])
            / teacher.card.calibrator.temperature
        )
    extractor = job.extractor(backbone_graph(Backbone(teacher, TEACHER_SIZE)), TEACHER_SIZE)
    each = Session(extractor.graph, ["features"]).latency(np.zeros((TEACHER_SIZE, TEACHER_SIZE, 3), np.uint8))
    _require_time(each * (len(train) + len(paths)) / 1000, seconds)
    projection, problem = pose(train, extractor, 1, MAX_CENTRES, job.seed, guarded=False)
    head = fit_head(problem, Recipe(), RIDGES)
    # On images that it has learned, a head only repeats their labels. Its doubts out of fold are the lesson.
    parts = [head.fold_logits]
    for features in extractor.blocks(paths, unlabelled["hash"] if unlabelled else [], flips(1)):
        parts.append(Fitted(projection, problem, head).outputs(features[:, 0])[0])
    return np.concatenate(parts)


def _require_time(needed: float, seconds: float) -> None:
    if needed > MOST_OF_THE_TIME * seconds:
        raise FieldsightError(
            f"--distil: the teacher needs about {needed:.0f} s for these images, and {seconds:.0f} s are "
            f"left. Add {needed / MOST_OF_THE_TIME - seconds + 30:.0f} s to --time, or take a smaller "
            "teacher."
        )
