"""CSV, TSV, xlsx, Parquet, JSON Lines or data in memory, as people really save them."""

import csv
import io
import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fieldsight.errors import FieldsightError
from fieldsight.tables.formats import FORMULA_START, kind_of
from fieldsight.tables.table import Table, as_text, column_key

# A path, a dict of arrays, or a Polars or pandas data frame.
TableSource = Any

MAX_TABLE_BYTES = 4 * 2**30
MAX_COLUMNS = 50_000
HEADER_WITHIN_ROWS = 50
SEPARATORS = ",;\t|"


def read_table(
    source: TableSource,
    *,
    expected: Collection[str] = (),
    column: Mapping[str, str] | None = None,
    is_numeric: Callable[[str], bool] = lambda name: False,
) -> Table:
    """Read a table whose header is the first row that holds an `expected` name.

    `column` maps our names to the table's own. `is_numeric` names the columns that a text file may
    parse as numbers straight away, which saves time and memory; all other cells stay as typed.
    """
    column = column or {}
    keys = {column_key(name) for name in (*expected, *column.values())}
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        frame, first_row = _read_file(Path(source), keys, is_numeric)
    else:
        name, frame, first_row = "the table", _from_memory(source), 0
    table = _without_empty_rows(name, frame, first_row)
    return _renamed(table, column)


def _read_file(path: Path, keys: set[str], is_numeric: Callable[[str], bool]) -> tuple[pl.DataFrame, int]:
    if not path.is_file():
        raise FieldsightError(f"There is no file {path}. Check the path.")
    kind = kind_of(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise FieldsightError(f"{path} is over the limit of {MAX_TABLE_BYTES // 2**30} GB for a table.")
    try:
        if kind == "parquet":
            return pl.read_parquet(path, glob=False), 1
        if kind == "xlsx":
            return _read_workbook(path, keys, is_numeric)
        if kind == "jsonl":
            return _read_json_lines(path), 1
        return _read_delimited(path, keys, is_numeric)
    except UnicodeDecodeError as error:
        raise _not_utf8(path) from error
    except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
        if "utf-8" in str(error).lower():
            raise _not_utf8(path) from error
        reason = str(error).splitlines()[0]
        raise FieldsightError(
            f"Cannot read {path} as {kind}: {reason}. Save it again as CSV UTF-8."
        ) from error


def _not_utf8(path: Path) -> FieldsightError:
    return FieldsightError(f'{path} is not in the UTF-8 encoding. Save it as "CSV UTF-8" or as xlsx.')


def _find_header(rows: Sequence[Sequence[str]], keys: set[str]) -> tuple[tuple[bool, int], int]:
    """How convincing the best header is, and its row. Titles and notes above it are narrower."""
    ranks = [
        (any(column_key(cell) in keys for cell in row), sum(bool(cell.strip()) for cell in row))
        for row in rows
    ]
    if named := [row for row, (has_name, width) in enumerate(ranks) if has_name and width > 1]:
        best = max(named, key=lambda row: len(keys & {column_key(cell) for cell in rows[row]}))
        return ranks[best], best
    widest = max((width for _, width in ranks), default=0)
    # One unnamed column is usual: a data frame's index.
    wide_enough = widest - 1 if widest > 3 else widest
    return (False, widest), next((row for row, (_, width) in enumerate(ranks) if width >= wide_enough), 0)


def _column_names(header: Sequence[str], where: Path) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise FieldsightError(f"{where} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [cell.strip() or f"column {position}" for position, cell in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FieldsightError(f'{where} has two columns called "{repeated[0]}". Rename or delete one.')
    return names


def _read_delimited(
    path: Path, keys: set[str], is_numeric: Callable[[str], bool]
) -> tuple[pl.DataFrame, int]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, HEADER_WITHIN_ROWS))
    if not any(line.strip() for line in lines):
        raise FieldsightError(f"{path} is empty. It needs a header and at least one row.")
    parsed = {
        s: [next(csv.reader([line], delimiter=s, skipinitialspace=True), []) for line in lines]
        for s in SEPARATORS
    }
    separator = max(SEPARATORS, key=lambda s: _find_header(parsed[s], keys)[0])
    header_row = _find_header(parsed[separator], keys)[1]
    names = _column_names(parsed[separator][header_row], path)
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
    except (pl.exceptions.ComputeError, pl.exceptions.SchemaError):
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


def _read_workbook(path: Path, keys: set[str], is_numeric: Callable[[str], bool]) -> tuple[pl.DataFrame, int]:
    import fastexcel

    try:
        workbook = fastexcel.read_excel(path)
        sheets = {
            name: workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in workbook.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise FieldsightError(f"Cannot read {path} as xlsx. Save it again, or export it as CSV.") from error
    tops = {
        name: [[cell or "" for cell in row] for row in sheet.head(HEADER_WITHIN_ROWS).rows()]
        for name, sheet in sheets.items()
        if sheet.height
    }
    if not tops:
        raise FieldsightError(f"{path} is empty. It needs a header and at least one row.")
    named = [name for name, top in tops.items() if _find_header(top, keys)[0][0]]
    if len(named) > 1:
        raise FieldsightError(f"{path} has such a table on the sheets {', '.join(named)}. Keep only one.")
    chosen = named[0] if named else max(tops, key=lambda name: sheets[name].height)
    header_row = _find_header(tops[chosen], keys)[1]
    frame = sheets[chosen].slice(header_row + 1)
    names = dict(zip(frame.columns, _column_names(tops[chosen][header_row], path), strict=True))
    if frame.height and any(map(is_numeric, names.values())):
        # As text, a number keeps only nine decimals.
        typed = workbook.load_sheet(
            chosen, header_row=None, skip_rows=header_row + 1, schema_sample_rows=None
        )
        frame = frame.with_columns(
            s for s in typed.to_polars() if s.dtype.is_float() and is_numeric(names[s.name])
        )
    frame = frame.rename(names)
    return frame, header_row + 2


def _read_json_lines(path: Path) -> pl.DataFrame:
    records = []
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                # Numbers stay as typed, so that one column may mix them with text.
                record = json.loads(line.strip() or "{}", parse_int=str, parse_float=str, parse_constant=str)
            except (json.JSONDecodeError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise FieldsightError(
                    f"{path}, row {number}: not a JSON object. Write one object on each line."
                )
            records.append(record)
    names = list(dict.fromkeys(key for record in records for key in record))
    frame = pl.DataFrame(
        {name: [_json_text(r.get(name)) for r in records] for name in names}, dict.fromkeys(names, pl.String)
    )
    frame.columns = _column_names(names, path)
    return frame


def _json_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _from_memory(source: TableSource) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if not hasattr(source, "items"):
        raise FieldsightError(
            f"A table is a path, a dict of arrays or a data frame, not {type(source).__name__}."
        )
    columns = [_series(str(name), values) for name, values in source.items()]
    if uneven := [series for series in columns if len(series) != len(columns[0])]:
        raise FieldsightError(
            f'Column "{uneven[0].name}" has {len(uneven[0])} rows, but "{columns[0].name}" has '
            f"{len(columns[0])}."
        )
    return pl.DataFrame(columns)


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "isna") and values.to_numpy().dtype == object:  # pandas has its own marks for missing
        values = values.to_numpy(dtype=object, na_value=None)
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim != 1:
        raise FieldsightError(
            f'Column "{name}" must hold one value for each row, but has shape {array.shape}.'
        )
    if array.dtype.kind in "OU":
        return pl.Series(name, array.tolist(), strict=False)
    return pl.Series(name, array)


def _without_empty_rows(name: str, frame: pl.DataFrame, first_row: int) -> Table:
    empty = np.ones(frame.height, bool)
    for values in frame:
        if not empty.any():
            break
        empty &= (as_text(values) if values.dtype == pl.String else values).is_null().to_numpy()
    if empty.all():
        raise FieldsightError(f"{name} is empty: it has no rows. It needs a header and at least one row.")
    return Table(name, frame.filter(~empty) if empty.any() else frame, np.flatnonzero(~empty) + first_row)


def _renamed(table: Table, column: Mapping[str, str]) -> Table:
    if not column:
        return table
    names = {
        table.require(theirs, f"Check --column {ours}={theirs}."): ours for ours, theirs in column.items()
    }
    replaced = [taken for ours in column if (taken := table.find(ours)) and taken not in names]
    return Table(table.name, table.frame.drop(replaced).rename(names), table.row_numbers)
