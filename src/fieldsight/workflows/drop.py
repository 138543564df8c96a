"""How far a model falls from validation to fresh data."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from fieldsight.dataset.dataset import TRAIN, VALIDATION
from fieldsight.decision.decide import decided
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging, calibrated
from fieldsight.evaluation.results import Metrics
from fieldsight.findings import Finding, some_of
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.project.project import Project
from fieldsight.report.stress import points
from fieldsight.report.wording import percent
from fieldsight.robustness.figures import measured, metrics, unpaired_drop
from fieldsight.runtime.model import Model
from fieldsight.stats.resampling import Resampler
from fieldsight.workflows.held_out import stored_part
from fieldsight.workflows.scoring import score


@dataclass(frozen=True)
class Drop:
    finding: Finding
    validation: Metrics | None = None
    figures: Metrics | None = None


def drop_from_validation(
    project: Project, model: Model, seen: pl.DataFrame, fresh: LabelledPredictions, judging: Judging
) -> Drop:
    """Only classes that both sets hold are compared, so that a missing hard class is no gain."""
    card = model.card
    try:
        images = stored_part(project, card, VALIDATION, seen.filter(role=TRAIN))
    except FieldsightError as error:
        message = f"The drop from validation needs the project's validation images. {error}"
        return Drop(Finding("no_drop", message))
    validation = score(model, images, (), project.settings().max_megapixels)[0]
    shared = np.intersect1d(validation.truth, fresh.truth)
    shared = shared[shared < len(card.classes)]
    if not len(shared):
        return Drop(
            Finding("no_drop", "Validation holds none of these classes, so there is no drop to show.")
        )

    def figures(rows: LabelledPredictions) -> Metrics:
        rows = decided(
            calibrated(rows.take(np.flatnonzero(np.isin(rows.truth, shared))), card.calibrator), card.policy
        )
        return metrics(measured(rows, Resampler(rows.groups, judging.resamples, judging.seed)))

    before, after = figures(validation), figures(fresh)
    drop = unpaired_drop(before, after)
    named = some_of(card.classes[at] for at in shared)
    which = "" if len(shared) == len(card.classes) else f" of {named}"
    verdict = "more than chance" if (drop["macro_recall"].low or 0) > 0 else "no clear drop"
    message = (
        f"Macro recall{which} goes from {before['macro_recall'].value:.1%} on validation to "
        f"{after['macro_recall'].value:.1%} here, a change of {points(drop['macro_recall'])} points: "
        f"{verdict}. {percent(after['unfamiliar_rate'])} of these images are unfamiliar, and "
        f"{percent(after['wrong_auto_rate'])} are wrong and automatic."
    )
    return Drop(Finding("drop_from_validation", message), before, drop)
