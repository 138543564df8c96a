"""`compare` for two fieldsight models."""

from dataclasses import replace

from fieldsight.dataset.dataset import TEST, TRAIN, VALIDATION
from fieldsight.dataset.reading import require_images
from fieldsight.decision.decide import decided
from fieldsight.decision.policy import Rule
from fieldsight.decision.score_policy import DEFECT, GOOD
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.comparison import Comparison, compare_rows
from fieldsight.evaluation.judge import Judging, calibrated
from fieldsight.findings import Finding
from fieldsight.paths import StrPath
from fieldsight.predictions.decisions import ANOMALOUS
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.project.models import model_folder
from fieldsight.project.project import Project
from fieldsight.project.records import LOOK, Event, now
from fieldsight.project.reviews import FIELD_FOLDER
from fieldsight.project.seen import read_seen
from fieldsight.runtime.model import load
from fieldsight.workflows.held_out import stored_part
from fieldsight.workflows.scoring import score


def compare_models(project: StrPath, a: StrPath, b: StrPath, split: str, judging: Judging) -> Comparison:
    if split not in (VALIDATION, TEST, FIELD_FOLDER):
        raise FieldsightError(f'--split takes validation, test or field, not "{split}".')
    folders = [model_folder(project, name) for name in (a, b)]
    store, models = Project.of_model(project, folders[0]), [load(folder) for folder in folders]
    mixed = models[0].card.is_detector != models[1].card.is_detector
    if mixed and models[0].card.normal != models[1].card.normal:
        raise FieldsightError(
            "A detector and a classifier can be compared only if they have the same good class. Name it "
            "with recalibrate --normal."
        )
    seen = [
        read_seen(folder) if split != VALIDATION else read_seen(folder).filter(role=TRAIN)
        for folder in folders
    ]
    first, second = (
        stored_part(store, model.card, split, known) for model, known in zip(models, seen, strict=True)
    )
    images = first.keep(first.dataset.frame["id"].is_in(second.dataset["id"]).to_numpy())
    require_images(images, f"the {split} splits of both models")
    findings = list(dict.fromkeys([*first.all_findings(), *second.all_findings()]))
    scored = []
    for model in models:
        rows, unknown = score(model, images, (), store.settings().max_megapixels)
        scored.append(decided(calibrated(rows, model.card.calibrator), model.card.policy))
        findings += unknown
    if mixed:
        scored = list(map(_good_or_not, scored))
        findings.append(Finding("good_or_not", "One is a detector, so all defects count as one class."))
    comparison = compare_rows((models[0].id, models[1].id), scored[0], scored[1], judging)
    if split == VALIDATION:
        message = (
            "Both models were calibrated on validation, which flatters the calibration and goals of both."
        )
        return replace(comparison, findings=[*findings, Finding("fitted_on_validation", message)])
    event = Event(
        now(),
        LOOK,
        f"compare with {models[0].id} on the {'sealed split' if split == TEST else 'field sample'}",
        models[1].id,
    )
    return replace(comparison, looks=len(store.look(event, images.dataset["hash"])), findings=findings)


def _good_or_not(rows: LabelledPredictions) -> LabelledPredictions:
    """A model's decisions as a detector gives them."""
    assert rows.normal is not None and rows.choice is not None
    score = rows.score
    if score is None:
        score = Rule(rows.normal, True, 0).evidence(rows.probabilities, None, None)
    return LabelledPredictions(
        (rows.classes[rows.normal], ANOMALOUS),
        (rows.truth != rows.normal).astype(int),
        rows.groups,
        normal=GOOD,
        positive=DEFECT,
        score=score,
        choice=(rows.choice != rows.normal).astype(int),
        uncertain=rows.uncertain,
        review=rows.review,
    )
