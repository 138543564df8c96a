"""Many tests, on several windows and cameras and at every look, under one false-alarm rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldsight.arrays import Ints
from fieldsight.drift.observations import is_usable
from fieldsight.drift.reference import Reference
from fieldsight.drift.signals import LEAST_GROUPS, Shift, shifts, spent
from fieldsight.drift.streams import Stream
from fieldsight.names import name_key

FALSE_ALARMS = 0.05
# A short window sees a sudden change soon, and a long one sees a small change.
WINDOWS = (30, 100, 300, 1000)
LEAST_IMAGES = WINDOWS[0]
CAMERA_GROUPS = 2 * LEAST_GROUPS  # held-out groups that it takes to judge a camera against itself
SUSPECTS = 300


@dataclass(frozen=True)
class Signal:
    name: str
    camera: str | None  # None for all cameras together
    p_value: float  # allowing for all signals, windows, cameras and looks
    drift: bool
    effect: float  # in standard deviations of the reference
    reference: float | None  # the typical value there; for class shares, that of `label`
    value: float | None
    label: str | None  # the class whose share moved most
    window: int  # the latest images, of the number that showed it best
    independent: float  # what they are worth as independent images
    images: tuple[str, ...] = ()  # those that pull furthest, where it drifts


@dataclass(frozen=True)
class Watched:
    signal: Signal
    suspects: list[int]  # the stream's numbers, the one that pulls furthest first


def budget_of_look(decisions: int) -> float:
    """The log can be looked at after every decision, and looking again at the same ones is no new look."""
    return spent(max(1, decisions - LEAST_IMAGES + 1))


def watch(
    reference: Reference,
    stream: Stream,
    classes: Sequence[str],
    *,
    budget: float = 1.0,
    windows: Sequence[int] = WINDOWS,
    camera: str | None = None,
    sorted_by: Ints | None = None,
) -> list[Watched]:
    """Each signal in the window where it stands out most, using `budget` of the false-alarm rate."""
    usable = is_usable(stream.observations)
    kinds = (np.zeros(len(stream), np.int64) if sorted_by is None else sorted_by)[usable]
    stream = stream.take(usable)
    if len(stream) < LEAST_IMAGES:
        return []
    reference = _own_reference(reference, stream)
    sizes = sorted({min(size, len(stream)) for size in windows})
    best: dict[str, tuple[Shift, int]] = {}
    for size in sizes:
        for shift in shifts(reference, stream.observations[-size:], len(classes), kinds[-size:]):
            if shift.name not in best or shift.p_value <= best[shift.name][0].p_value:
                best[shift.name] = shift, size
    watched = []
    for shift, size in best.values():
        p_value = min(1.0, shift.p_value * len(best) * len(sizes) / budget)
        signal = Signal(
            shift.name,
            camera,
            p_value,
            p_value < FALSE_ALARMS,
            shift.effect,
            shift.reference,
            shift.value,
            None if shift.label is None else classes[shift.label],
            size,
            shift.independent,
        )
        order = np.argsort(-shift.pull, kind="stable")[: min(SUSPECTS, size // 2) * signal.drift]
        watched.append(Watched(signal, stream.numbers[-size:][order].tolist()))
    return watched


def with_images(watched: Watched, images: dict[int, str], most: int) -> Signal:
    found = [images[number] for number in watched.suspects if number in images]
    return replace(watched.signal, images=tuple(found[:most]))


def _own_reference(reference: Reference, stream: Stream) -> Reference:
    """Cameras that the held-out images name are judged against themselves, not against the mix."""
    cameras = {name_key(camera) for camera in set(stream.cameras)}
    if not cameras <= set(reference.cameras):
        return reference
    own = reference.take(np.isin(reference.cameras, list(cameras)))
    return own if own.group_count >= CAMERA_GROUPS else reference
