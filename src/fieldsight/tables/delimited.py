"""CSV and TSV, with whichever separator the header uses."""

import csv
import io
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import polars as pl

from fieldsight.errors import FieldsightError
from fieldsight.tables.formats import FORMULA_START
from fieldsight.tables.header import HEADER_WITHIN_ROWS, column_names, find_header

SEPARATORS = ",;\t|"


def read_delimited(path: Path, keys: set[str], is_numeric: Callable[[str], bool]) -> tuple[pl.DataFrame, int]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, HEADER_WITHIN_ROWS))
    if not any(line.strip() for line in lines):
        raise FieldsightError(f"{path} is empty. It needs a header and at least one row.")
    parsed = {
        s: [next(csv.reader([line], delimiter=s, skipinitialspace=True), []) for line in lines]
        for s in SEPARATORS
    }
    separator = max(SEPARATORS, key=lambda s: find_header(parsed[s], keys)[0])
    header_row = find_header(parsed[separator], keys)[1]
    names = column_names(parsed[separator][header_row], path)
    # Polars takes neither a lone carriage return as a line's end nor a space before a quote.
    needs_tidying = any(line.endswith("\r") or f'{separator} "' in line for line in lines)

    def parse(source: Path | bytes, numeric: Callable[[str], bool]) -> pl.DataFrame:
        return pl.read_csv(
            source,
            has_header=False,
            separator=separator,
            skip_lines=header_row + 1,
            schema={name: pl.Float64 if numeric(name) else pl.String for name in names},
            missing_columns="insert",
            raise_if_empty=False,
            glob=False,
        )

    try:
        frame = None if needs_tidying else parse(path, is_numeric)
    except (pl.exceptions.ComputeError, pl.exceptions.SchemaError, pl.exceptions.PanicException):
        frame = None
    if frame is None:
        frame = parse(_tidied(path, separator, header_row, len(names)), lambda name: False)
    return frame.with_columns(pl.col(pl.String).str.replace(rf"^'('*{FORMULA_START})", "$1")), header_row + 2


def _tidied(path: Path, separator: str, header_row: int, width: int) -> bytes:
    """The file in strict form, or an error that names the row which has too many cells."""
    tidy = io.StringIO()
    tidy.write("\n" * (header_row + 1))
    writer = csv.writer(tidy, delimiter=separator)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(islice(file, header_row + 1, None), delimiter=separator, skipinitialspace=True)
        for number, row in enumerate(rows, header_row + 2):
            if any(cell.strip() for cell in row[width:]):
                raise FieldsightError(
                    f"{path}, row {number}: {len(row)} cells under a header of {width}. "
                    f"Put quotes around any cell that contains {separator!r}."
                )
            writer.writerow(row[:width])
    return tidy.getvalue().encode()
