"""`project.db`: its tables, its format version and its transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fieldsight.errors import FieldsightError

FORMAT = 1
TABLES = (
    "settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    # Paths start at the project's folder, so that it can move together with its images.
    "sources (number INTEGER PRIMARY KEY, source TEXT NOT NULL)",
    """images (position INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, name TEXT NOT NULL, path TEXT NOT NULL,
        source INTEGER NOT NULL, hash TEXT NOT NULL, label TEXT NOT NULL, mask TEXT, stated_split TEXT,
        split TEXT NOT NULL, "group" INTEGER NOT NULL, metadata TEXT NOT NULL)""",
    # Every split that the project has had. A row outlives its file.
    """placements (split_number INTEGER, hash TEXT, side TEXT NOT NULL, keys TEXT NOT NULL,
        PRIMARY KEY (split_number, hash)) WITHOUT ROWID""",
    """label_changes (number INTEGER PRIMARY KEY, time TEXT NOT NULL, id TEXT NOT NULL, hash TEXT NOT NULL,
        old TEXT NOT NULL, new TEXT NOT NULL, origin TEXT NOT NULL)""",
    # `images` holds the first eight bytes of the hash of each image that was looked at.
    """ledger (number INTEGER PRIMARY KEY, time TEXT NOT NULL, event TEXT NOT NULL, detail TEXT NOT NULL,
        model TEXT, images BLOB)""",
    """models (number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, time TEXT NOT NULL,
        split_number INTEGER NOT NULL, ledger_number INTEGER NOT NULL, goal_met INTEGER,
        calibration_source TEXT)""",
)
WAIT_SECONDS = 30


@contextmanager
def transaction(file: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """All or nothing. A project that does not exist yet reads as an empty one."""
    try:
        if write:
            file.parent.mkdir(parents=True, exist_ok=True)
        stored = write or (file.exists() and file.stat().st_size > 0)
        with closing(
            sqlite3.connect(file if stored else ":memory:", WAIT_SECONDS, isolation_level=None)
        ) as database:
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise FieldsightError(
                    f"{file} has project format {version}; this fieldsight reads up to {FORMAT}. Upgrade it."
                )
            if not version:
                for table in TABLES:
                    database.execute(f"CREATE TABLE {table}")
                database.execute(f"PRAGMA user_version = {FORMAT}")
            yield database
            database.execute("COMMIT")
    except (sqlite3.Error, OSError) as error:
        raise FieldsightError(
            f"Cannot {'write' if write else 'read'} {file}: {error}. Nothing was changed. "
            "Check the free space and the permissions, or restore the file from a backup."
        ) from error
