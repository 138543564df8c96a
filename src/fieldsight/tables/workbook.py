"""The one sheet of an xlsx workbook that holds the table."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from fieldsight.errors import FieldsightError
from fieldsight.tables.header import HEADER_WITHIN_ROWS, column_names, find_header


def read_workbook(path: Path, keys: set[str], is_numeric: Callable[[str], bool]) -> tuple[pl.DataFrame, int]:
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
    named = [name for name, top in tops.items() if find_header(top, keys)[0][0]]
    if len(named) > 1:
        raise FieldsightError(f"{path} has such a table on the sheets {', '.join(named)}. Keep only one.")
    chosen = named[0] if named else max(tops, key=lambda name: sheets[name].height)
    header_row = find_header(tops[chosen], keys)[1]
    frame = sheets[chosen].slice(header_row + 1)
    names = dict(zip(frame.columns, column_names(tops[chosen][header_row], path), strict=True))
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
