"""A column of names as integer codes, with different spellings of one name merged."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from fieldsight.arrays import Bools, Ints
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, some_of
from fieldsight.names import default_normal, name_key, natural_key
from fieldsight.tables.table import as_text

MISSING = -1
# A numeric column with more distinct values than this is a measurement, not a set of names.
MAX_WHOLE_NUMBERS = 100
MAX_MEASUREMENTS = 10


@dataclass(frozen=True)
class Categories:
    names: tuple[str, ...]
    codes: Ints  # a position in `names`, or MISSING
    merged: tuple[tuple[str, ...], ...] = ()  # spellings that became one name

    def text(self) -> pl.Series:
        return pl.Series([*self.names, None], dtype=pl.String).gather(self.codes)

    def take(self, rows: Ints | Bools) -> "Categories":
        return Categories(self.names, self.codes[rows])

    def codes_among(self, names: Sequence[str]) -> Ints:
        """Each row's position in other names, or MISSING."""
        return np.array([*positions(self.names, names), MISSING])[self.codes]

    def findings(self) -> list[Finding]:
        return [
            Finding(
                "labels_merged",
                f'The labels {", ".join(f"{s!r}" for s in spellings)} are one class, "{spellings[0]}".',
            )
            for spellings in self.merged
        ]


def categorise(values: pl.Series, *, keep_apart: Iterable[str] = ()) -> Categories:
    """Names in natural order, each under its most common spelling. Names in `keep_apart` never merge."""
    counts = values.alias("value").value_counts(name="count").drop_nulls()
    typed = counts["value"]
    spelled = as_text(typed).to_list()
    protected = set(keep_apart)
    by_key: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    keys = [
        None if text is None else f"={text}" if text in protected else f"~{name_key(text)}"
        for text in spelled
    ]
    for key, text, count in zip(keys, spelled, counts["count"], strict=True):
        if key is not None:
            by_key[key][text] += count
    ranked = {key: sorted(found, key=lambda s: (-found[s], s.swapcase())) for key, found in by_key.items()}
    order = sorted(ranked, key=lambda key: natural_key(ranked[key][0]))
    position = {key: code for code, key in enumerate(order)}
    codes = values.replace_strict(
        typed,
        [MISSING if key is None else position[key] for key in keys],
        default=MISSING,
        return_dtype=pl.Int64,
    )
    merged = tuple(tuple(ranked[key]) for key in order if len(ranked[key]) > 1)
    return Categories(tuple(ranked[key][0] for key in order), codes.fill_null(MISSING).to_numpy(), merged)


def conditions(values: pl.Series) -> Categories:
    """A metadata column as a few conditions: its own values, or the quarters of a measurement."""
    numbers = as_text(values).cast(pl.Float64, strict=False).fill_nan(None)
    present = numbers.drop_nulls().to_numpy()
    is_numeric = len(present) == as_text(values).count() and np.isfinite(present).all()
    most = MAX_WHOLE_NUMBERS if is_numeric and (present % 1 == 0).all() else MAX_MEASUREMENTS
    if is_numeric and numbers.n_unique() > most:
        edges = np.unique(np.quantile(present, [0, 0.25, 0.5, 0.75, 1]))
        codes = np.where(
            numbers.is_null().to_numpy(), MISSING, np.searchsorted(edges[1:-1], numbers.to_numpy())
        )
        digits = next(d for d in range(3, 18) if len({f"{edge:.{d}g}" for edge in edges}) == len(edges))
        found = Categories(
            tuple(f"{low:.{digits}g} to {high:.{digits}g}" for low, high in pairwise(edges)), codes
        )
    else:
        found = categorise(values)
    if not (found.codes == MISSING).any():
        return found
    return Categories(
        (*found.names, "(empty)"), np.where(found.codes == MISSING, len(found.names), found.codes)
    )


def positions(wanted: Iterable[str], among: Sequence[str]) -> list[int]:
    """Where each name stands: as spelled, else in another letter case, else with or without `.0`."""
    exact = {name: position for position, name in enumerate(among)}
    loose = {_loose_key(name): position for position, name in enumerate(among)}
    return [exact.get(name, loose.get(_loose_key(name), MISSING)) for name in wanted]


def class_position(name: object, classes: Sequence[str], option: str) -> int:
    position = positions([str(name)], classes)[0]
    if position == MISSING:
        raise FieldsightError(
            f'{option}: there is no class "{name}". The classes are {some_of(classes, 12)}.'
        )
    return position


def _loose_key(name: str) -> str:
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", name_key(name))


def normal_position(asked: object, classes: Sequence[str]) -> int | None:
    """The good class: the one that was named, or else the one that is called so."""
    name = default_normal(classes) if asked is None else asked
    return None if name is None else class_position(name, classes, "--normal")
