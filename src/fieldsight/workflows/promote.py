from dataclasses import dataclass

from fieldsight.errors import FieldsightError
from fieldsight.paths import StrPath
from fieldsight.project.models import DEFAULT_PROJECT, model_folder
from fieldsight.project.project import Project
from fieldsight.project.records import PROMOTION, Event, now
from fieldsight.project.trial import load_working


@dataclass(frozen=True)
class Promotion:
    model: str
    previous: str | None


def promote(model: StrPath, *, project: StrPath = DEFAULT_PROJECT) -> Promotion:
    """Make this the model for the field; a running server switches to it. An older one is the rollback."""
    store, loaded = Project(project), load_working(model_folder(project, model))
    if store.entry(loaded.id) is None:
        raise FieldsightError(
            f"{model} is not a model of {project}. Pass it to predict with --model instead."
        )
    previous = store.field_model()
    store.record(Event(now(), PROMOTION, f"in place of {previous}", loaded.id))
    return Promotion(loaded.id, previous)
