"""The files of a model folder, which may come from a stranger."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fieldsight.errors import FieldsightError

CARD_FILE, GRAPH_FILE, SEEN_FILE = "model.json", "model.onnx", "seen.parquet"
MAX_BYTES = 2**31  # the most that ONNX holds in one file
MAX_CARD_BYTES = 2**24


def read_stored(file: Path, sha256: str | None = None) -> bytes:
    """A plain file that lies within its folder, and has the hash that the card gives it."""
    try:
        if not Path(os.path.realpath(file)).is_relative_to(os.path.realpath(file.parent)):
            raise FieldsightError(
                f"{file} is a link that leads out of the model's folder. Put a copy of the file in its place."
            )
        status, limit = file.stat(), MAX_CARD_BYTES if file.name == CARD_FILE else MAX_BYTES
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            raise damaged(file, f"it is not a file of at most {limit // 2**20:,} MB")
        content = file.read_bytes()
    except OSError as error:
        raise damaged(file, str(error.strerror).lower()) from error
    if sha256 is not None and hashlib.sha256(content).hexdigest() != sha256:
        raise damaged(file, f"it is not the file that {CARD_FILE} describes")
    return content


@contextmanager
def parsing(file: Path) -> Iterator[None]:
    try:
        yield
    except (FieldsightError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a damaged file can raise anything, even a panic in Polars
        raise damaged(file, "it cannot be read") from error


def damaged(file: Path, reason: str) -> FieldsightError:
    return FieldsightError(f"{file} is damaged ({reason}). Copy the model again, or fit a new one.")
