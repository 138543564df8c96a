from dataclasses import dataclass

from fieldsight.dataset.adequacy import class_counts, part_sizes
from fieldsight.dataset.dataset import ASIDE, RETIRED, TEST, PartSize
from fieldsight.errors import FieldsightError
from fieldsight.paths import StrPath, shown
from fieldsight.project.history import History
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.project.records import LOOK, Event, LabelChange
from fieldsight.project.reviews import Reviews


@dataclass(frozen=True)
class ModelStatus:
    id: str
    created: str
    split: int
    goal_met: bool | None  # on validation, and certified; None where it had no goal
    looks: int
    in_use: bool  # `predict` takes it by default


@dataclass(frozen=True)
class Status:
    project: str
    data: list[str]
    images: int
    classes: dict[str, dict[str, int]]  # images by class and side
    groups_by: str
    split: int
    splits: dict[str, PartSize]
    set_aside: int
    retired: int
    looks: int  # at the present test set
    models: list[ModelStatus]
    ledger: list[Event]
    label_changes: list[LabelChange]
    decisions: int  # in the log
    reviews: dict[str, int]  # kept pictures, by state


def status(*, project: StrPath = DEFAULT_PROJECT) -> Status:
    """The project's data, models and looks."""
    store = Project(project)
    dataset, settings, ledger, entries = store.dataset(), store.settings(), store.ledger(), store.entries()
    decisions = History(store.folder).count()
    if not (len(dataset) or ledger or entries or decisions):
        raise FieldsightError(
            f"There is no project at {project}. Run fieldsight fit DATA, or pass --project."
        )
    in_use, grouping = store.field_model(), settings.grouping
    looks = [event.model for event in ledger if event.event == LOOK]
    return Status(
        project=shown(store.folder),
        data=[shown(source.location) for source in store.sources()],
        images=len(dataset),
        classes=class_counts(dataset),
        groups_by=", ".join(
            filter(None, [grouping.describe(), "look-alikes" if grouping.infer else "identical files"])
        ),
        split=settings.split_number,
        splits=part_sizes(dataset),
        set_aside=len(dataset.part(ASIDE)),
        retired=len(dataset.part(RETIRED)),
        looks=len(store.looks_at(dataset.part(TEST)["hash"])),
        models=[
            ModelStatus(e.id, e.time, e.split_number, e.goal_met, looks.count(e.id), e.id == in_use)
            for e in entries
        ],
        ledger=ledger,
        label_changes=store.label_changes(),
        decisions=decisions,
        reviews=Reviews(store.folder).counts(),
    )
