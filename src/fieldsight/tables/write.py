"""Rows to a table file or to a stream of CSV."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from fieldsight.errors import FieldsightError
from fieldsight.storage import written_whole
from fieldsight.tables.formats import FORMULA_START, guard_formula, kind_of

Row = Mapping[str, object]

MAX_SHEET_ROWS = 1_048_575


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Write in the format that the file's name asks for. CSV, TSV and JSON Lines never hold all rows."""
    kind = kind_of(path)
    with written_whole(path) as partial:
        if kind in ("parquet", "xlsx"):
            _write_whole_frame(partial, kind, columns, list(rows))
            return
        with partial.open("w", encoding="utf-8", newline="") as file:
            if kind == "jsonl":
                file.writelines(
                    json.dumps({c: row[c] for c in columns}, ensure_ascii=False) + "\n" for row in rows
                )
            else:
                write_csv(file, columns, rows, separator="\t" if kind == "tsv" else ",")


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Row], *, separator: str = ",") -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(guard_formula, columns))
    writer.writerows([_cell(column, row[column]) for column in columns] for row in rows)


def _cell(column: str, value: object) -> object:
    if not isinstance(value, str):
        return value
    # A guarded path must still open.
    return f"./{value}" if column == "path" and re.match(FORMULA_START, value) else guard_formula(value)


def _write_whole_frame(path: Path, kind: str, columns: Sequence[str], rows: list[Row]) -> None:
    import polars as pl
    import xlsxwriter

    frame = pl.DataFrame({column: [row[column] for row in rows] for column in columns})
    if kind == "parquet":
        with path.open("wb") as file:
            frame.write_parquet(file)
        return
    if frame.height > MAX_SHEET_ROWS:
        raise FieldsightError(
            f"A sheet holds {MAX_SHEET_ROWS:,} rows, not {frame.height:,}. Write .csv instead."
        )
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as workbook:
        frame.write_excel(workbook, float_precision=4)
