"""How classes are spread: their balance, the conditions that they cover, and shortcuts to the label."""

from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from fieldsight.arrays import Ints
from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.reading import Surveyed
from fieldsight.findings import Finding, counted, some_of
from fieldsight.stats.components import renumbered
from fieldsight.stats.estimates import Estimate
from fieldsight.stats.resampling import DEFAULT_RESAMPLES, Resampler
from fieldsight.stats.shares import shares
from fieldsight.stats.stratify import group_folds
from fieldsight.tables.categories import conditions

IMBALANCE_FROM = 5  # times more images in the largest class than in the smallest
MAX_CONDITIONS = 30
FOLDS = 5
# A shortcut must close this much of the gap between guessing and knowing, at the low end of its interval.
SHORTCUT_FROM = 0.15


@dataclass(frozen=True)
class Coverage:
    column: str
    values: list[str]
    counts: dict[str, list[int]]  # by class
    empty: list[tuple[str, str]]  # class and value


@dataclass(frozen=True)
class Shortcut:
    cue: str
    macro_recall: Estimate  # from the cue alone, in group folds
    chance: float


def class_balance(dataset: Dataset) -> tuple[dict[str, int], list[Finding]]:
    labels = dataset.labels()
    counts = dict(zip(labels.names, np.bincount(labels.codes).tolist(), strict=True))
    largest, smallest = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
    if counts[largest] < IMBALANCE_FROM * counts[smallest]:
        return counts, []
    message = (
        f'"{largest}" has {counts[largest]:,} images and "{smallest}" has {counts[smallest]:,}. '
        f'Always answering "{largest}" is right {counts[largest] / len(dataset):.0%} of the time, so judge '
        "by macro recall."
    )
    return counts, [Finding("imbalance", message)]


def coverage(dataset: Dataset) -> tuple[list[Coverage], list[Finding]]:
    labels, tables, findings = dataset.labels(), [], []
    for column, values in dataset.metadata.items():
        found = conditions(values)
        if not 1 < len(found.names) <= MAX_CONDITIONS:
            continue
        counts = _cross(labels.codes, found.codes, len(labels.names), len(found.names))
        empty = [(labels.names[label], found.names[value]) for label, value in np.argwhere(counts == 0)]
        tables.append(
            Coverage(column, list(found.names), dict(zip(labels.names, counts.tolist(), strict=True)), empty)
        )
        if empty:
            cells = some_of((f'"{label}" with {column} {value}' for label, value in empty), 6)
            findings.append(
                Finding(
                    "coverage_gap", f"No image shows {cells}. A model can be neither taught nor tested there."
                )
            )
    return tables, findings


def shortcuts(images: Surveyed, seed: int) -> tuple[list[Shortcut], list[Finding]]:
    dataset, records = images.dataset, images.records
    labels = dataset.labels().codes
    classes = int(labels.max(initial=0)) + 1
    if classes < 2:
        return [], []
    cues = {
        "image size": renumbered(_binned(records["size"][:, 0]) * 8 + _binned(records["size"][:, 1])),
        "brightness": _binned(records["brightness"]),
        "file type": renumbered(np.array([PurePosixPath(name).suffix.lower() for name in dataset["name"]])),
        **{f"column {name}": conditions(values).codes for name, values in dataset.metadata.items()},
    }
    folds = group_folds(labels, dataset.groups, FOLDS, seed)
    resampler = Resampler(renumbered(dataset.groups), DEFAULT_RESAMPLES, seed)
    found = []
    for cue, codes in cues.items():
        values = int(codes.max()) + 1
        if not 1 < values <= len(labels) / 2:
            continue
        guess, total = np.empty_like(labels), _cross(labels, codes, classes, values)
        for fold in np.unique(folds):
            held = folds == fold
            counts = total - _cross(labels[held], codes[held], classes, values)
            guess[held] = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).argmax(axis=0)[
                codes[held]
            ]
        recall = shares(resampler, guess == labels, labels, classes).macro().estimate
        if (recall.low or 0) > 1 / classes + SHORTCUT_FROM * (1 - 1 / classes):
            found.append(Shortcut(cue, recall, 1 / classes))
    found.sort(key=lambda shortcut: -(shortcut.macro_recall.value or 0))
    return found, [
        Finding(
            "shortcut",
            f"The {shortcut.cue} alone predicts the label, with macro recall {shortcut.macro_recall} where "
            f"guessing among {counted(classes, 'class')} gives {shortcut.chance:.2f}. A model may learn "
            "that instead. Vary it within each class.",
        )
        for shortcut in found
    ]


def _cross(labels: Ints, codes: Ints, classes: int, values: int) -> Ints:
    return np.bincount(labels * values + codes, minlength=classes * values).reshape(classes, values)


def _binned(values: Ints) -> Ints:
    """At most eight bins of about equal size; a few distinct values keep a bin each."""
    distinct = np.unique(values)
    edges = distinct[:-1] if len(distinct) <= 8 else np.unique(np.quantile(values, np.arange(1, 8) / 8))
    return np.searchsorted(edges, values)
