"""The kinds of row that a project keeps."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.grouping import Grouping
from fieldsight.dataset.reading import Source
from fieldsight.dataset.splitting import Placement
from fieldsight.images.formats import MAX_MEGAPIXELS

LOOK, NEW_SPLIT, FRESH_TEST, PROMOTION = "look", "new split", "fresh test set", "promotion"
RELABEL = "relabel"


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Settings:
    """Options that stay in force once given, since forgetting one would leak."""

    grouping: Grouping = field(default_factory=Grouping)
    normal: str | None = None
    max_megapixels: float = MAX_MEGAPIXELS
    split_number: int = 1


@dataclass(frozen=True)
class LabelChange:
    time: str
    id: str
    hash: str
    old: str
    new: str
    origin: str  # "relabel" for a correction; "data" where the folder or table itself changed


@dataclass(frozen=True)
class Event:
    time: str
    event: str
    detail: str
    model: str | None = None


@dataclass(frozen=True)
class DataState:
    """The project's data after a command, to be stored all at once."""

    sources: list[Source]
    settings: Settings
    dataset: Dataset
    placements: dict[str, Placement]
    label_changes: list[LabelChange] = field(default_factory=list)  # new ones only
    events: list[Event] = field(default_factory=list)


@dataclass(frozen=True)
class ModelEntry:
    id: str
    time: str
    split_number: int
    ledger_number: int  # the last event before it was fitted
    goal_met: bool | None  # None where it had no goal
    calibration_source: Source | None  # None where it was calibrated on the validation split
