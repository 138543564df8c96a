"""CSV, TSV, xlsx, Parquet, JSON Lines or data in memory, as people really save them."""

import csv
import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fieldsight.errors import FieldsightError
from fieldsight.stores import local_copies
from fieldsight.tables.delimited import read_delimited
from fieldsight.tables.formats import kind_of
from fieldsight.tables.header import column_names
from fieldsight.tables.table import Table, as_text, column_key
from fieldsight.tables.workbook import read_workbook

# A path, a dict of arrays, or a Polars or pandas data frame.
TableSource = Any

MAX_TABLE_BYTES = 4 * 2**30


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
        with local_copies([name], MAX_TABLE_BYTES + 1) as (file,):
            frame, first_row = _read_file(Path(file), keys, is_numeric)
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
            return read_workbook(path, keys, is_numeric)
        if kind == "jsonl":
            return _read_json_lines(path), 1
        return read_delimited(path, keys, is_numeric)
    except UnicodeDecodeError as error:
        raise _not_utf8(path) from error
    except (OSError, csv.Error, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        if "utf-8" in str(error).lower():
            raise _not_utf8(path) from error
        reason = str(error).splitlines()[0]
        raise FieldsightError(
            f"Cannot read {path} as {kind}: {reason}. Save it again as CSV UTF-8."
        ) from error


def _not_utf8(path: Path) -> FieldsightError:
    return FieldsightError(f'{path} is not in the UTF-8 encoding. Save it as "CSV UTF-8" or as xlsx.')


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
    frame.columns = column_names(names, path)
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
