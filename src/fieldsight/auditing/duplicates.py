"""Sets of files that are one picture."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.grouping import Ties
from fieldsight.findings import Finding, counted, some_of
from fieldsight.paths import shown
from fieldsight.stats.components import components


@dataclass(frozen=True)
class DuplicateSet:
    paths: list[str]
    kind: str  # "exact": the same bytes or pixels. "near": re-saved, resized, mirrored, brightened or cropped
    labels: list[str]
    splits: list[str]


def find_duplicates(dataset: Dataset, ties: Ties) -> tuple[list[DuplicateSet], list[Finding]]:
    """Those across splits or under two labels come first."""
    rows = len(dataset)
    frame = dataset.frame.with_columns(
        exact=components(rows, [ties.identical]), near=components(rows, [ties.identical, ties.copies])
    )
    sets = []
    for kind, is_set in (("exact", pl.len() > 1), ("near", pl.col("exact").n_unique() > 1)):
        members = frame.filter(is_set.over(kind)).group_by(kind, maintain_order=True)
        listed = members.agg("path", pl.col("label", "split").drop_nulls().unique(maintain_order=True))
        sets += [
            DuplicateSet(list(map(shown, paths)), kind, labels, splits)
            for _, paths, labels, splits in listed.iter_rows()
        ]
    sets.sort(key=lambda found: -(len(found.labels) > 1) - (len(found.splits) > 1))
    kinds = (
        (
            "duplicates_across_splits",
            [s for s in sets if len(s.splits) > 1],
            "on two sides of the split, which would inflate the score",
            "fit leaves the training copies out.",
        ),
        (
            "duplicates_under_two_labels",
            [s for s in sets if len(s.labels) > 1],
            "under two labels",
            "Decide which label is right.",
        ),
        (
            "duplicates",
            sets,
            f"in all, {int(np.sum([s.kind == 'exact' for s in sets]))} of them exact",
            "fit keeps each set on one side.",
        ),
    )
    return sets, [
        Finding(
            kind,
            f"{counted(len(found), 'set')} of duplicates {what}, such as {some_of(found[0].paths, 2)}. "
            f"{advice}",
        )
        for kind, found, what, advice in kinds
        if found
    ]
