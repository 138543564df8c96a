"""Group names, from columns or from paths."""

import re
from collections.abc import Sequence

import polars as pl

from fieldsight.arrays import Ints
from fieldsight.errors import FieldsightError
from fieldsight.tables.table import as_text


def folded(names: pl.Series) -> pl.Series:
    """Two spellings of a group must not fall on two sides of a split."""
    return as_text(names).str.normalize("NFC").str.to_lowercase().str.replace(r"^([0-9]+)\.0$", "$1")


def group_codes(names: pl.Series) -> Ints:
    """A code for each name, or -1 where it is empty. Names may be as many as the rows."""
    return folded(names).rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1


def pattern_groups(paths: Sequence[str], pattern: str, *, strict: bool = True) -> pl.Series:
    """What the pattern's brackets capture in each path, or its whole match; null where it finds nothing."""
    try:
        expression = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise FieldsightError(f'--group-pattern "{pattern}" is not a regular expression: {error}.') from error
    matches = [expression.search(path.replace("\\", "/")) for path in paths]
    if strict and not any(matches):
        raise FieldsightError(
            f'--group-pattern "{pattern}" matches no path, such as "{paths[0]}". '
            'Put brackets around the part that names the group, as in "(part\\d+)_".'
        )
    names = [match and ("/".join(filter(None, match.groups())) or match[0]) for match in matches]
    return pl.Series("--group-pattern", names, dtype=pl.String)
