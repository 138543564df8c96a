"""Images that are unfit, or unlike the rest. Most limits are relative, since a dark set is not a fault."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldsight.arrays import Bools, Floats
from fieldsight.dataset.dataset import Dataset
from fieldsight.findings import Finding, about_images
from fieldsight.paths import shown

DESCRIPTIONS = {
    "blank": "blank",
    "dark": "too dark",
    "blown_out": "blown out",
    "blurred": "much more blurred than the rest",
    "odd_size": "of an odd size",
    "outlier": "unlike any other",
}
MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class QualityIssue:
    path: str
    kind: str


def quality_flags(records: NDArray[Any]) -> dict[str, Bools]:
    """An image that is blank, dark or blown out is not also called blurred: it has no detail to judge."""
    highlights, blown, shadows = records["highlights"], records["blown"], records["shadows"]
    dark = (highlights < 0.1) | ((highlights < 0.3) & (highlights < 0.35 * np.median(highlights)))
    # A white backdrop alone is no fault: the shadows must be washed out too.
    washed = (blown > np.quantile(blown, 0.75) + 0.3) & (shadows > np.median(shadows))
    blown_out = washed | ((shadows > 0.9) & (np.median(shadows) < 0.8))
    blank = (records["contrast"] < 0.004) | ((records["flatness"] > 0.995) & (records["contrast"] < 0.02))
    sharpness = np.log(records["sharpness"] + 1e-3)
    blurred = (_robust_z(sharpness) < -2.5) & (sharpness < np.median(sharpness) + np.log(0.65))
    return {
        "blank": blank,
        "dark": dark & ~blank,
        "blown_out": blown_out & ~blank,
        "blurred": blurred & ~(blank | dark | blown_out),
        "odd_size": _odd_sizes(records["size"]),
    }


def outlier_flags(distances: Floats) -> Bools:
    """From each image's squared distance to the nearest image of another group; NaN where unknown."""
    known = np.isfinite(distances)
    flags = np.zeros(len(distances), bool)
    if known.any():
        logs = np.log(np.maximum(distances[known], 1e-6))
        flags[known] = (_robust_z(logs) > 3) & (logs > np.median(logs) + np.log(2))
    return flags


def quality_issues(dataset: Dataset, flags: dict[str, Bools]) -> tuple[list[QualityIssue], list[Finding]]:
    paths = {kind: list(map(shown, dataset.take(flagged)["path"])) for kind, flagged in flags.items()}
    issues = [QualityIssue(path, kind) for kind, found in paths.items() for path in found]
    return issues, [
        finding for kind, found in paths.items() for finding in about_images(kind, DESCRIPTIONS[kind], found)
    ]


def _robust_z(values: Floats) -> Floats:
    deviations = values - np.median(values)
    return deviations / max(MAD_TO_DEVIATION * float(np.median(np.abs(deviations))), 1e-6)


def _odd_sizes(sizes: NDArray[Any]) -> Bools:
    """Far from the usual area or shape, or any other size where one camera took nearly all.

    Turning is no change.
    """
    sides = np.sort(sizes, axis=1)
    kinds, counts = np.unique(sides, axis=0, return_counts=True)
    if counts.max() >= 0.9 * len(sides):
        return (sides != kinds[counts.argmax()]).any(axis=1)
    odd = np.zeros(len(sides), bool)
    for values in (np.log(sides).mean(axis=1), np.log(sides[:, 1] / sides[:, 0])):
        low, high = np.quantile(values, [0.1, 0.9])
        odd |= (values < low - np.log(2)) | (values > high + np.log(2))
    return odd
