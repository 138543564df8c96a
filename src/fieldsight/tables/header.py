"""Finding the header row under any titles and notes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fieldsight.errors import FieldsightError
from fieldsight.tables.table import column_key

MAX_COLUMNS = 50_000
HEADER_WITHIN_ROWS = 50


def find_header(rows: Sequence[Sequence[str]], keys: set[str]) -> tuple[tuple[bool, int], int]:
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


def column_names(header: Sequence[str], where: Path) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise FieldsightError(f"{where} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [cell.strip() or f"column {position}" for position, cell in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FieldsightError(f'{where} has two columns called "{repeated[0]}". Rename or delete one.')
    return names
