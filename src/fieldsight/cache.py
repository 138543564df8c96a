"""Computed bytes by key. A cache that is missing, damaged or read-only costs time, never a result."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from fieldsight.parallel import batched

SCHEMA = "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, checksum INTEGER, value BLOB)"
ROWS_PER_COMMIT = 256


class Cache:
    """One kind of result, in one SQLite file of the folder. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None, name: str) -> None:
        self._file = None if folder is None else folder / f"{name}.db"

    def read(self, keys: Iterable[str]) -> Iterator[tuple[int, bytes]]:
        """The position and value of each key that is present and intact."""
        if self._file is None or not self._file.exists():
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
        """Consume all entries, committing as it goes so that a stopped run keeps its work."""
        for batch in batched(entries, ROWS_PER_COMMIT):
            if self._file is None:
                continue
            with suppress(OSError, sqlite3.Error):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with closing(sqlite3.connect(self._file)) as database, database:
                    database.execute("PRAGMA synchronous = OFF")
                    database.execute(SCHEMA)
                    database.executemany(
                        "INSERT OR REPLACE INTO entries VALUES (?, ?, ?)",
                        [(key, _checksum(key, value), value) for key, value in batch],
                    )


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))
