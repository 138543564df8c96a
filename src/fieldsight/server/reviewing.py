"""The routes behind the review page. A picture is named by its number, never by a path."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Path, Response
from pydantic import BaseModel, Field, StringConstraints

from fieldsight.errors import FieldsightError, UnreadableImageError
from fieldsight.images.decode import decode
from fieldsight.names import name_key, natural_key
from fieldsight.project.history import written_time
from fieldsight.project.project import Project
from fieldsight.project.reviews import Case
from fieldsight.report.heatmaps import overlay
from fieldsight.report.thumbnails import data_url, jpeg, thumbnail, viewable
from fieldsight.runtime.model import Batch, Model
from fieldsight.server.engine import HEATMAP_SIDE
from fieldsight.server.service import Service
from fieldsight.server.similar import TrainingIndex

LEASE_SECONDS = 300  # a reviewer who has walked away holds a case no longer
LONGEST_SIDE = 4096
SIMILAR_IMAGES = 6
LARGEST_NUMBER = 2**62

Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]*$"),
]
Number = Annotated[int, Path(ge=1, le=LARGEST_NUMBER)]
JPEG: Any = {"response_class": Response, "responses": {200: {"content": {"image/jpeg": {}}}}}


class Reviewer(BaseModel):
    reviewer: Name


class Asking(Reviewer):
    skip: list[Annotated[int, Field(ge=1, le=LARGEST_NUMBER)]] = Field([], description="Cases to pass over.")


class Answer(Reviewer):
    label: Name | None = Field(description="null says that the picture is of no use.")
    new_class: bool = Field(False, description="Accept a label that the project does not have yet.")


@dataclass(frozen=True)
class Shown:
    number: int
    time: str
    answer: dict[str, Any]
    metadata: dict[str, str]
    sampled: bool
    state: str


@dataclass(frozen=True)
class Turn:
    case: Shown | None
    labels: list[str]
    counts: dict[str, int]
    notices: list[str]


@dataclass(frozen=True)
class Similar:
    images: list[dict[str, str]]  # each one's label, and picture as a data URL
    complete: bool  # false while training images are still being read


class Desk:
    """Hands out cases, so that two reviewers do not work on the same one by accident."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._leases: dict[str, tuple[int, float]] = {}  # by reviewer: a case, and until when
        self._index: TrainingIndex | None = None
        self._project_labels: tuple[Model, list[str]] | None = None

    def next_for(self, reviewer: str, skip: list[int]) -> Case | None:
        with self._lock:
            now = time.monotonic()
            self._leases = {who: at for who, at in self._leases.items() if who != reviewer and at[1] > now}
            case = self._service.reviews.next_for(reviewer, [*skip, *(at[0] for at in self._leases.values())])
            if case:
                self._leases[reviewer] = case.number, now + LEASE_SECONDS
            return case

    def labels(self) -> list[str]:
        """The model's classes, then the project's others, so that a class keeps its key."""
        model = self._service.in_service.model
        if self._project_labels is None or self._project_labels[0] is not model:
            self._project_labels = model, list(Project(self._service.project).dataset().labels().names)
        others = sorted([*self._project_labels[1], *self._service.reviews.labels()], key=natural_key)
        known: dict[str, str] = {}
        for label in (*model.classes, *others):
            known.setdefault(name_key(label), label)
        return list(known.values())

    def index(self) -> TrainingIndex:
        with self._lock:
            model = self._service.in_service.model
            if self._index is None or self._index.model is not model:
                self.stop()
                self._index = TrainingIndex(self._service.project, model)
            return self._index

    def stop(self) -> None:
        if self._index:
            self._index.stop()


def reviewing_routes(service: Service, desk: Desk) -> APIRouter:
    router, reviews = APIRouter(prefix="/review"), service.reviews

    def run(model: Model, number: int, *, maps: bool = False) -> Batch:
        picture = reviews.case(number).picture
        batch = model.infer([picture], [model.prepare(picture, service.limits.max_megapixels)], maps=maps)
        for problem in batch.problems.values():
            raise UnreadableImageError(problem)
        return batch

    @router.post("/next")
    def next_case(asking: Asking) -> Turn:
        """Take the next case, which is then kept from other reviewers for five minutes."""
        case = desk.next_for(name_key(asking.reviewer), asking.skip)
        return Turn(_shown(case) if case else None, desk.labels(), reviews.counts(), service.notices())

    @router.post("/{number}/label")
    def label(number: Number, answer: Answer) -> dict[str, str]:
        """Store a reviewer's label. It replaces their own earlier one, and never another person's."""
        known = {name_key(name): name for name in desk.labels()}
        chosen = answer.label and known.get(name_key(answer.label), answer.label)
        if chosen and name_key(chosen) not in known and not answer.new_class:
            raise FieldsightError(f'"{chosen}" is not a class. Mend it, or send new_class as true.')
        return {"state": reviews.answer(number, name_key(answer.reviewer), chosen)}

    @router.post("/{number}/undo")
    def undo(number: Number, asking: Reviewer) -> Turn:
        """Take back this reviewer's label, and show the case again."""
        reviews.undo(number, name_key(asking.reviewer))
        return Turn(_shown(reviews.case(number)), desk.labels(), reviews.counts(), service.notices())

    @router.get("/{number}/picture", **JPEG)
    def picture(number: Number) -> Response:
        """The kept picture, upright and in a format that every browser shows."""
        found = decode(reviews.case(number).picture, max_megapixels=service.limits.max_megapixels)
        return Response(jpeg(viewable(found, LONGEST_SIDE), 95), media_type="image/jpeg")

    @router.get("/{number}/heatmap", **JPEG)
    def heatmap(number: Number) -> Response:
        """Where the model in service looks."""
        model = service.in_service.model
        return Response(
            overlay(model, run(model, number, maps=True), 0, HEATMAP_SIDE), media_type="image/jpeg"
        )

    @router.get("/{number}/similar")
    def similar(number: Number) -> Similar:
        """The nearest training images. Held-out ones are never shown."""
        index = desk.index()
        complete, images = index.is_whole, []
        for example in index.nearest(run(index.model, number).outputs["embedding"][0], SIMILAR_IMAGES):
            with suppress(UnreadableImageError):
                images.append({"label": example.label, "picture": data_url(thumbnail(example.path))})
        return Similar(images, complete)

    return router


def _shown(case: Case) -> Shown:
    sampled = case.weight is not None
    return Shown(case.number, written_time(case.time), case.answer, case.metadata, sampled, case.state)
