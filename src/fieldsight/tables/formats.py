"""The kinds of table file, and how text is kept from running as a formula."""

import re
from pathlib import Path

from fieldsight.errors import FieldsightError

KINDS = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}

FORMULA_START = r"[=+\-@\t\r]"
_FORMULA = re.compile(rf"'*{FORMULA_START}")
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def kind_of(path: Path) -> str:
    if kind := KINDS.get(path.suffix.lower()):
        return kind
    raise FieldsightError(f"{path} is not named like a table. Use .csv, .tsv, .xlsx, .parquet or .jsonl.")


def guard_formula(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell. The reader takes it off again."""
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text
