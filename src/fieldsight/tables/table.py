"""A user's table, with columns as text or numbers and errors that name the row."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.errors import FieldsightError
from fieldsight.findings import some_of

THOUSANDS_OR_DECIMALS = r"^-?[1-9]\d{0,2},\d{3}$"


def column_key(name: str) -> str:
    """What two spellings of one column name share."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def find_column(name: str, among: Iterable[str]) -> str | None:
    columns = list(among)
    if name in columns:
        return name
    return next((column for column in columns if column_key(column) == column_key(name)), None)


def as_text(values: pl.Series) -> pl.Series:
    """Trimmed text, with null for an empty cell. A whole number has no decimal point."""
    if values.dtype.is_float():
        values = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary, pl.Duration):
        values = pl.Series(values.name, [None if v is None else str(v) for v in values.to_list()], pl.String)
    return values.cast(pl.String).str.strip_chars().replace("", None)


@dataclass(frozen=True)
class Table:
    name: str  # how messages call it
    frame: pl.DataFrame
    row_numbers: Ints  # as a spreadsheet shows them; from 0 for a table in memory

    def __len__(self) -> int:
        return self.frame.height

    def find(self, name: str) -> str | None:
        return find_column(name, self.frame.columns)

    def require(self, name: str, advice: str = "") -> str:
        if column := self.find(name):
            return column
        raise FieldsightError(
            f'{self.name} has no column "{name}". Its columns are {some_of(self.frame.columns, 12)}. '
            + (advice or f"If one of them holds it, pass --column {name}=NAME.")
        )

    def text(self, name: str) -> pl.Series:
        return as_text(self.frame[self.require(name)])

    def filled_text(self, name: str) -> pl.Series:
        values = self.text(name)
        self.refuse(values.is_null().to_numpy(), f"the {name} is empty. Fill it in, or delete the row.")
        return values

    def numbers(self, name: str, *, allow_minus_infinity: bool = False) -> Floats:
        cells = self.frame[self.require(name)]
        values = (
            (cells if cells.dtype.is_numeric() else self._typed_numbers(cells)).cast(pl.Float64).to_numpy()
        )
        bad = ~np.isfinite(values)
        if allow_minus_infinity:
            bad &= values != -np.inf
        if bad.any():
            cell = cells[int(bad.argmax())]
            shown = "empty" if cell is None else f'"{cell}"'
            self.refuse(bad, f"{cells.name} is {shown}, not a finite number. Mend or delete the row.")
        return values

    def refuse(self, bad: Bools, problem: str) -> None:
        """Raise if any row is bad. `problem` describes the first of them."""
        rows = np.flatnonzero(bad)
        if not len(rows):
            return
        ids = self.find("id")
        identity = self.frame[ids][int(rows[0])] if ids else None
        where = f"row {self.row_numbers[rows[0]]}" + ("" if identity is None else f' (id "{identity}")')
        listed = ", ".join(map(str, self.row_numbers[rows[1:6]]))
        rest = f" and {len(rows) - 6:,} more" if len(rows) > 6 else ""
        others = f" The same goes for row{'s' * (len(rows) > 2)} {listed}{rest}." if listed else ""
        raise FieldsightError(f"{self.name}, {where}: {problem}{others}")

    def _typed_numbers(self, cells: pl.Series) -> pl.Series:
        """Numbers as people type them: a decimal comma, a per cent sign, a typographic minus."""
        text = as_text(cells).str.replace("\N{MINUS SIGN}", "-", literal=True)
        commas = text.str.contains(",", literal=True).fill_null(False)
        unclear = text.str.contains(THOUSANDS_OR_DECIMALS).fill_null(False)
        if commas.any() and (commas.equals(unclear) or text.str.contains(".", literal=True).any()):
            self.refuse(
                commas.to_numpy(),
                f'the comma in {cells.name} "{text.filter(commas)[0]}" may mark thousands or decimals. '
                "Write numbers with a decimal point and no other marks.",
            )
        values = text.str.strip_suffix("%").str.strip_chars().str.replace(",", ".", literal=True)
        return values.cast(pl.Float64, strict=False) / (1 + 99 * text.str.ends_with("%").cast(pl.Float64))
