"""Each signal's typical value, period by period, for plots."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fieldsight.drift.observations import Observations, is_usable
from fieldsight.drift.reference import Reference
from fieldsight.drift.signals import CLASS_SHARES, EMBEDDING, LEAST_SHIFT, columns, typical
from fieldsight.drift.streams import Stream

PLOTTED_CAMERAS, PLOTTED_CLASSES = 5, 6
LEAST_PER_POINT = 5


@dataclass(frozen=True)
class Line:
    camera: str | None  # None for all cameras together
    values: list[float | None]


@dataclass(frozen=True)
class Trend:
    name: str
    label: str | None  # the class, for a class's share
    reference: float
    numbers: list[int]  # the last decision of each period
    times: list[float | None]  # its time, in seconds since 1970
    lines: list[Line]


def trends(reference: Reference, periods: Sequence[Stream], classes: Sequence[str]) -> list[Trend]:
    periods = [usable for period in periods if len(usable := period.take(is_usable(period.observations)))]
    if not periods:
        return []
    busiest = Counter(camera for period in periods for camera in period.cameras).most_common(PLOTTED_CAMERAS)
    parts: dict[str | None, list[Observations]] = {None: [period.observations for period in periods]}
    for camera, _ in sorted(busiest) if len(busiest) > 1 else ():
        parts[camera] = [period.observations[period.cameras == camera] for period in periods]
    numbers = [int(period.numbers[-1]) for period in periods]
    times = [None if math.isnan(period.times[-1]) else float(period.times[-1]) for period in periods]
    found = []
    for name, label, figure in _figures(reference, np.concatenate(parts[None]), classes):
        lines = [
            Line(
                camera,
                [round(figure(part), 5) if len(part) >= LEAST_PER_POINT else None for part in by_period],
            )
            for camera, by_period in parts.items()
        ]
        found.append(Trend(name, label, figure(reference.observations), numbers, times, lines))
    return found


def _figures(
    reference: Reference, seen: Observations, classes: Sequence[str]
) -> list[tuple[str, str | None, Callable[[Observations], float]]]:
    sketches = columns(EMBEDDING, reference.observations, 0)
    centre, spread = sketches.mean(axis=0), float(sketches.var(axis=0).sum()) or 1.0

    def distance(found: Observations) -> float:
        """From the reference's centre, less what the noise of so few images adds."""
        offsets = columns(EMBEDDING, found, 0) - centre
        squared = np.square(offsets.mean(axis=0)).sum() - offsets.var(axis=0, ddof=1).sum() / len(found)
        return math.sqrt(max(0, squared) / spread)

    def value_of(name: str) -> Callable[[Observations], float]:
        return lambda found: float(typical(name, columns(name, found, 0))[0])

    def share_of(label: int) -> Callable[[Observations], float]:
        return lambda found: float(np.mean(found["predicted"] == label))

    names = [
        name
        for name in LEAST_SHIFT
        if name != CLASS_SHARES
        and all(math.isfinite(value_of(name)(found)) for found in (reference.observations, seen))
    ]
    commonest = np.argsort(-np.bincount(seen["predicted"], minlength=len(classes)), kind="stable")
    labels = commonest[1:] if len(classes) == 2 else np.sort(commonest[:PLOTTED_CLASSES])
    return [
        *((name, None, value_of(name)) for name in names),
        (EMBEDDING, None, distance),
        *((CLASS_SHARES, classes[label], share_of(label)) for label in labels),
    ]
