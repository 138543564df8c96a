from dataclasses import replace
from pathlib import Path
from typing import Unpack

from fieldsight.cluster import spreading
from fieldsight.dataset.dataset import TEST, TRAIN, VALIDATION
from fieldsight.decision.choose_policy import check_goal
from fieldsight.drift.reference import REFERENCE_FILE, Reference
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging
from fieldsight.evaluation.promises import Prevalence
from fieldsight.methods.remembered import BANK_FILE, read_remembered
from fieldsight.names import Names, names
from fieldsight.paths import StrPath
from fieldsight.project.models import DEFAULT_PROJECT, model_folder
from fieldsight.project.project import Project
from fieldsight.project.seen import read_seen
from fieldsight.runtime.card import read_card
from fieldsight.runtime.folder import read_stored
from fieldsight.runtime.model import read_graph
from fieldsight.tables.categories import normal_position
from fieldsight.workflows.drafting import Draft
from fieldsight.workflows.held_out import fresh_data, stored_part
from fieldsight.workflows.options import (
    DataAndGoalOptions,
    divide,
    refuse_without_data,
    settings_with,
    source_of,
)
from fieldsight.workflows.results import FitResult
from fieldsight.workflows.scoring import slices_for
from fieldsight.workflows.shipping import ship


@spreading
def recalibrate(
    data: StrPath | None = None,
    *,
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
    slice: Names = None,
    prevalence: Prevalence = None,
    seed: int = 0,
    ray: str | None = None,
    **options: Unpack[DataAndGoalOptions],
) -> FitResult:
    """Refit the calibrator and the policy, as a new model; the network stays as it is.

    With no DATA it uses the images that the model was last calibrated on. With no goal it keeps the model's.
    """
    data_options, goal = divide(options)
    judging = Judging(seed=seed, prevalence=prevalence)
    folder = model_folder(project, model)
    store, card, seen = Project.of_model(project, folder), read_card(folder), read_seen(folder)
    normal = normal_position(data_options.pop("normal", None) or card.normal, card.classes)
    if card.is_detector and normal != 0:
        raise FieldsightError(f'--normal: a detector keeps the good class that it learned, "{card.normal}".')
    card = replace(card, normal=None if normal is None else card.classes[normal])
    goal = goal or card.policy.goal
    check_goal(goal, card.classes, normal)
    with store.locked():
        settings, entry = settings_with(store.settings(), data_options), store.entry(card.id)
        split_number = entry.split_number if entry else settings.split_number
        source = source_of(data, data_options) or (entry.calibration_source if entry else None)
        trained = seen.filter(role=TRAIN)
        if source is None:
            refuse_without_data(data_options)
            images = stored_part(store, card, VALIDATION, trained)
        else:
            sealed = {h for h, placement in store.placements(split_number).items() if placement.side == TEST}
            images = fresh_data(store, card, source, data_options, trained, sealed)
        kept = _carried_over(folder)
        return ship(
            store,
            Draft(card, read_graph(folder, card), seen, split_number, source, kept),
            images,
            goal,
            judging,
            slices=slices_for(card, images.dataset, names(slice)),
            findings=images.all_findings(),
            max_megapixels=settings.max_megapixels,
        )


def _carried_over(folder: Path) -> dict[str, bytes]:
    """The further files of a model, once they are known to be whole."""
    read_remembered(folder)
    if (folder / REFERENCE_FILE).exists():
        Reference.read(folder / REFERENCE_FILE)
    return {
        file.name: read_stored(file) for file in folder.iterdir() if file.name in (BANK_FILE, REFERENCE_FILE)
    }
