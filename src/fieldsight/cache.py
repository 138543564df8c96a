"""Computed bytes by key. A cache that is missing, damaged or read-only costs time, never a result."""

import hashlib
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import platformdirs

from fieldsight.storage import remove

SCHEMA = "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, checksum INTEGER, value BLOB)"
ABANDONED_SECONDS = 7 * 24 * 3600


class Cache:
    """One kind of result, in one SQLite file of the folder. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None, name: str) -> None:
        self._file = None if folder is None else folder / f"{name}.db"

    def read(self, keys: Iterable[str]) -> Iterator[tuple[int, bytes]]:
        """The position and value of each key that is present and intact."""
        if self._file is None or not os.access(self._file, os.R_OK):
            return
        try:
            with closing(sqlite3.connect(self._file)) as database:
                for position, key in enumerate(keys):
                    row = database.execute(
                        "SELECT checksum, value FROM entries WHERE key = ?", (key,)
                    ).fetchone()
                    if row and isinstance(row[1], bytes) and row[0] == _checksum(key, row[1]):
                        yield position, row[1]
        except sqlite3.OperationalError:
            return
        except sqlite3.DatabaseError:
            self.clear()

    def clear(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.unlink()

    def write(self, entries: Iterable[tuple[str, bytes]]) -> None:
        if self._file and (rows := [(key, _checksum(key, value), value) for key, value in entries]):
            with suppress(OSError, sqlite3.Error):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with closing(sqlite3.connect(self._file)) as database, database:
                    database.execute("PRAGMA synchronous = OFF")
                    database.execute(SCHEMA)
                    database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)


def user_cache() -> Path:
    return Path(os.environ.get("FIELDSIGHT_CACHE") or platformdirs.user_cache_path("fieldsight"))


@contextmanager
def until_finished(*job: object) -> Iterator[Path]:
    """A folder for caches that goes once the job has run to its end, so that only a stopped job finds it."""
    jobs = user_cache() / "unfinished"
    with suppress(OSError):
        jobs.mkdir(0o700, parents=True, exist_ok=True)
        for other in jobs.iterdir():
            if time.time() - other.stat().st_mtime > ABANDONED_SECONDS:
                remove(other)
    folder = jobs / hashlib.sha256(ascii(job).encode()).hexdigest()[:16]
    yield folder
    remove(folder)


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))
