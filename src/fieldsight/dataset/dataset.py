"""One row per image. A dataset never holds pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fieldsight.arrays import Bools, Ints
from fieldsight.errors import FieldsightError
from fieldsight.findings import some_of
from fieldsight.tables.categories import Categories, categorise
from fieldsight.tables.table import find_column

TRAIN, VALIDATION, TEST = "train", "validation", "test"
RETIRED = "retired"  # test images that a fresh test set has replaced: never trained on, never tested again
ASIDE = "aside"  # images that would leak or that carry two labels
SAMPLE = "sample"  # reviewed images that were drawn at random in the field, and may calibrate or test
FROM_REVIEW = -1  # the `source` of images that were labelled on the review page

SCHEMA = pl.Schema(
    {
        "id": pl.String,  # unique: the name, led by its source's where there are several
        "name": pl.String,  # the path within its folder, or as its table gives it
        "path": pl.String,  # absolute
        "source": pl.Int64,
        "hash": pl.String,
        "label": pl.String,
        "mask": pl.String,
        "stated_split": pl.String,
        "split": pl.String,
        "group": pl.Int64,
    }
)
METADATA = "metadata:"


@dataclass(frozen=True)
class PartSize:
    images: int
    groups: int


@dataclass(frozen=True)
class Dataset:
    frame: pl.DataFrame  # SCHEMA, then the metadata columns as text, each named METADATA + its name

    @classmethod
    def of(cls, columns: Mapping[str, Any], metadata: Mapping[str, Any]) -> "Dataset":
        """From some of SCHEMA's columns; the others are null."""
        rows = len(columns["path"])
        own = [pl.Series(name, columns.get(name, [None] * rows), dtype) for name, dtype in SCHEMA.items()]
        return cls(
            pl.DataFrame(
                [*own, *(pl.Series(METADATA + n, values, pl.String) for n, values in metadata.items())]
            )
        )

    @classmethod
    def joined(cls, parts: Sequence["Dataset"]) -> "Dataset":
        """The rows of all parts. Metadata columns that differ only in spelling become one."""
        known: list[str] = []
        frames = []
        for part in parts:
            names = {
                name: find_column(name, known) or name for name in part.frame.columns if name not in known
            }
            frames.append(
                part.frame.rename({old: new for old, new in names.items() if new not in part.frame})
            )
            known += [name for name in frames[-1].columns if name not in known]
        return cls(pl.concat(frames, how="diagonal"))

    def __len__(self) -> int:
        return self.frame.height

    def __getitem__(self, column: str) -> list[Any]:
        return self.frame[column].to_list()

    def take(self, rows: Ints | Bools) -> "Dataset":
        return Dataset(self.frame[np.flatnonzero(rows) if rows.dtype == bool else rows])

    def with_columns(self, **columns: Any) -> "Dataset":
        return Dataset(
            self.frame.with_columns(pl.Series(n, values, SCHEMA[n]) for n, values in columns.items())
        )

    def is_in(self, split: str) -> Bools:
        return (self.frame["split"] == split).fill_null(False).to_numpy()

    @property
    def from_review(self) -> Bools:
        """Most such images were picked as doubtful, so no figure or threshold may rest on them."""
        return (self.frame["source"] == FROM_REVIEW).fill_null(False).to_numpy()

    def part(self, split: str) -> "Dataset":
        return self.take(self.is_in(split))

    def ids(self, rows: Ints | Bools) -> list[str]:
        return self.take(rows)["id"]

    def labels(self) -> Categories:
        return categorise(self.frame["label"])

    @property
    def groups(self) -> Ints:
        return self.frame["group"].to_numpy()

    @property
    def metadata(self) -> dict[str, pl.Series]:
        return {s.name.removeprefix(METADATA): s for s in self.frame if s.name.startswith(METADATA)}

    def metadata_column(self, name: str, option: str) -> tuple[str, pl.Series]:
        """A column under its own spelling."""
        if found := find_column(name, self.metadata):
            return found, self.metadata[found]
        known = (
            f"The columns are {some_of(self.metadata, 12)}." if self.metadata else "The data has no metadata."
        )
        raise FieldsightError(
            f'{option}: there is no column "{name}". {known} A table of path and label can add some.'
        )
