"""What a run with --time tried, for its report."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rung:
    step: str
    judged_on: str  # "folds" or "hold-out", both inside train
    before: float | None  # the class-balanced log loss of the best so far, on the same images
    loss: float | None  # None where the step was not tried
    kept: bool
    seconds: float
    note: str = ""


@dataclass(frozen=True)
class Point:
    epochs: float
    training_loss: float
    held_out_loss: float


@dataclass(frozen=True)
class Advice:
    label: str
    groups: int
    gain: float  # in macro recall, from as many groups again


@dataclass(frozen=True)
class Story:
    rungs: list[Rung] = field(default_factory=list)
    curve: list[Point] = field(default_factory=list)
    recall_by_share: dict[float, float] = field(default_factory=dict)  # of the training groups
    advice: list[Advice] = field(default_factory=list)
    samples: list[str] = field(default_factory=list)  # data URLs of changed copies
