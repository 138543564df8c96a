"""Writes that either happen whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fieldsight.errors import FieldsightError
from fieldsight.paths import StrPath
from fieldsight.stores import is_url

PARTIAL_PREFIX = ".partial-"


@contextmanager
def written_whole(target: Path) -> Iterator[Path]:
    """Yield a temporary name beside `target` for a file or folder, and rename it once it is complete."""
    partial = target.parent / f"{PARTIAL_PREFIX}{secrets.token_hex(4)}{target.suffix}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        partial.replace(target)
    except OSError as error:
        raise FieldsightError(
            f"Cannot write {target}: {error.strerror or error}. Free some space, or choose another place."
        ) from error
    finally:
        remove(partial)


def write_text(target: Path, text: str) -> None:
    with written_whole(target) as partial:
        partial.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    """As far as it may be removed."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def on_this_machine(path: StrPath, option: str) -> Path:
    if is_url(path):
        raise FieldsightError(f"{option} {path}: object stores are only read. Give a path on this machine.")
    return Path(path)


def output_file(path: StrPath, suffixes: Sequence[str], option: str, inputs: Sequence[object] = ()) -> Path:
    """A place to write that cannot be one of the user's images or input tables."""
    file = on_this_machine(path, option)
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise FieldsightError(f"{option} {path}: give a file whose name ends in {' or '.join(suffixes)}.")
    for given in inputs:
        if isinstance(given, str | Path) and file.exists() and Path(given).exists() and file.samefile(given):
            raise FieldsightError(f"{option} {path} would overwrite the input. Choose another name.")
    return file
