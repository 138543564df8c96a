"""What `monitor` finds. The terminal, JSON and the page are three views of this one value."""

import dataclasses
from dataclasses import dataclass

from fieldsight.drift.sample import FieldFigures
from fieldsight.drift.trends import Trend
from fieldsight.drift.watching import Signal
from fieldsight.findings import Finding


@dataclass(frozen=True)
class CameraStatus:
    name: str  # empty for decisions that named none
    decisions: int
    review_rate: float
    last_seen: str
    drift: bool


@dataclass(frozen=True, kw_only=True)
class Monitoring:
    model: str
    drift: bool
    decisions: int = 0
    reference_images: int
    reference_groups: int
    signals: list[Signal]  # the most significant first
    cameras: list[CameraStatus] = dataclasses.field(default_factory=list)
    field: FieldFigures | None = None  # from the reviewed random sample
    trends: list[Trend]
    report: str | None = None
    findings: list[Finding] = dataclasses.field(default_factory=list)

    @property
    def promise_broken(self) -> bool:
        return self.field is not None and any(promise.verdict == "broken" for promise in self.field.promises)

    @property
    def fell_short(self) -> bool:
        return self.drift or self.promise_broken
