"""What the user asks of the decisions, and the promise that answers it."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from fieldsight.errors import FieldsightError, check_keywords

FINEST_SHARE = 1e-12
PromiseKind = Literal["recall", "catch", "false_alarms", "review", "auto_accuracy"]


class GoalOptions(TypedDict, total=False):
    """The goal options of `fit`, `recalibrate` and `evaluate`."""

    recall: Mapping[str, float] | None
    catch: float | None
    false_alarms: float | None
    cost: Mapping[str, float] | Mapping[tuple[str, str], float] | None  # "TRUE:PREDICTED" or a pair
    review: float | None
    auto_accuracy: float | None


@dataclass(frozen=True)
class Goal:
    recall: dict[str, float] = field(default_factory=dict)
    catch: float | None = None
    false_alarms: float | None = None
    cost: dict[str, float] = field(default_factory=dict)
    review: float | None = None
    auto_accuracy: float | None = None

    def __bool__(self) -> bool:
        return self != Goal()

    def options(self) -> list[str]:
        """As they would be typed."""
        typed = []
        for name, value in vars(self).items():
            values = (
                [f"{key}={part:g}" for key, part in value.items()] if isinstance(value, dict) else [value]
            )
            typed += [f"--{name.replace('_', '-')} {shlex.quote(str(v))}" for v in values if v is not None]
        return typed


@dataclass(frozen=True)
class Promise:
    """One part of a goal, and what the evidence supports at 95%."""

    kind: PromiseKind
    label: str | None  # the class, for a recall
    target: float
    threshold: float | None  # None where no value would do
    certified: bool
    bound: float  # at least this much, or for false alarms and review at most
    groups: int  # independent pieces of evidence
    more_needed: int  # further groups, where they are too few
    cross_fitted: bool = False  # out-of-fold scores from train were part of the evidence
    stated: bool = True  # the user asked for it

    @property
    def is_ceiling(self) -> bool:
        return self.kind in ("false_alarms", "review")

    def claim(self, share: float) -> str:
        """The promise in words, for a given share."""
        amount = f"{100 * share:.3g}%"
        return {
            "recall": f'at least {amount} of "{self.label}" images are recognised',
            "catch": f"at least {amount} of defects are caught",
            "false_alarms": f"at most {amount} of good images raise a false alarm",
            "review": f"at most {amount} of images go to a person as uncertain",
            "auto_accuracy": f"at least {amount} of automatic decisions are right",
        }[self.kind]


def parse_goal(options: GoalOptions) -> Goal:
    check_keywords(options, GoalOptions)
    recall, cost = options.get("recall") or {}, options.get("cost") or {}
    if not isinstance(recall, Mapping) or not isinstance(cost, Mapping):
        raise FieldsightError('recall and cost are dicts, such as {"crack": 0.9} and {"crack:good": 10}.')
    costs = {
        ":".join(map(str, pair)) if isinstance(pair, tuple) else pair: amount for pair, amount in cost.items()
    }
    for pair, amount in costs.items():
        if not (math.isfinite(amount) and amount >= 0):
            raise FieldsightError(f"--cost {pair}={amount}: a cost is a finite number, 0 or more.")

    def optional(share: float | None, option: str) -> float | None:
        return None if share is None else check_share(share, option)

    return Goal(
        {str(name): check_share(share, "--recall") for name, share in recall.items()},
        optional(options.get("catch"), "--catch"),
        optional(options.get("false_alarms"), "--false-alarms"),
        {pair: float(amount) for pair, amount in costs.items()},
        0.0 if options.get("review") == 0 else optional(options.get("review"), "--review"),
        optional(options.get("auto_accuracy"), "--auto-accuracy"),
    )


def check_share(share: float, option: str) -> float:
    if not FINEST_SHARE <= share <= 1 - FINEST_SHARE:
        raise FieldsightError(
            f"{option} takes a share above 0 and below 1, such as 0.95, not {share:g}. "
            "No finite sample can certify never or always."
        )
    return float(share)


def need_normal(normal: int | None, classes: Sequence[str], option: str) -> int:
    if normal is None:
        raise FieldsightError(
            f"{option} needs to know the good class. Pass --normal with one of: {', '.join(classes[:12])}."
        )
    return normal
