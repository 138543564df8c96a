"""What an evaluation finds. The terminal, JSON and the report are three views of this one value."""

from dataclasses import dataclass, field
from typing import Any

from fieldsight.decision.goal import Goal, Promise
from fieldsight.findings import Finding
from fieldsight.stats.estimates import Estimate

Metrics = dict[str, Estimate]


class Record(dict[str, Any]):
    """A row whose columns depend on the data. Each is a key and an attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(frozen=True)
class ClassResult:
    support: int
    groups: int
    recall: Estimate
    precision: Estimate
    f1: Estimate
    auroc: Estimate
    average_precision: Estimate


@dataclass(frozen=True)
class KindResult:
    """One kind of defect, of those that a detector calls anomalous."""

    support: int
    recall: Estimate


@dataclass(frozen=True)
class Slice:
    column: str
    value: str
    images: int
    groups: int
    metrics: Metrics
    p_value: float | None  # that its gap to the other images is noise, adjusted for the number of slices
    significant: bool


@dataclass(frozen=True)
class Curve:
    """One class against the rest. ROC is `recall` over `false_alarm_rate`."""

    label: str
    false_alarm_rate: list[float]
    recall: list[float]
    precision: list[float]
    chosen: tuple[float, float, float] | None  # the same three at the decisions that were made


@dataclass(frozen=True)
class ReliabilityBin:
    images: int
    confidence: float
    accuracy: Estimate


@dataclass(frozen=True)
class PromiseResult:
    promise: Promise
    measured: Estimate
    met: bool | None  # None where these images cannot tell


@dataclass(frozen=True)
class GoalResult(Goal):
    """What was asked, and how it went. `threshold` is the first promise's."""

    threshold: float | None = None
    certified: bool = True
    met: bool | None = True
    more_needed: int = 0
    promises: tuple[PromiseResult, ...] = ()
    stated: bool = True  # a detector makes promises that nobody asked for
    set_here: bool = False  # these images set the thresholds, so they are no check

    @property
    def achieved(self) -> bool:
        return not self.stated or (self.certified and self.met is not False)


@dataclass(frozen=True)
class FieldPrecision:
    """The share of alarms that would be true at a prevalence that the user states."""

    label: str
    prevalence: float
    precision: Estimate


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation:
    images: int
    groups: int
    classes: list[str]
    normal: str | None
    positive: str | None
    confusion: list[list[int]] | None  # rows are true classes; None for scores without a threshold
    metrics: Metrics
    baseline_accuracy: float  # of always answering the most common class
    per_class: dict[str, ClassResult]
    by_kind: dict[str, KindResult] = field(default_factory=dict)
    slices: list[Slice]
    errors: list[Record]
    curves: list[Curve]
    reliability: list[ReliabilityBin]
    temperature: float | None = None
    uncalibrated: Metrics | None = None
    uncalibrated_reliability: list[ReliabilityBin] | None = None
    threshold: float | None = None  # on the table's own scale, where it has scores
    goal: GoalResult | None = None
    at_prevalence: list[FieldPrecision] = field(default_factory=list)
    findings: list[Finding]

    def __repr__(self) -> str:
        figures = ", ".join(f"{name} {estimate}" for name, estimate in self.metrics.items())
        return f"Evaluation({self.images:,} images: {figures})"
