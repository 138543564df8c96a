"""`project.db`: its tables, its format version and its transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fieldsight.errors import FieldsightError

FORMAT = 2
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
# Format 2 adds these tables and changes no other.
FIELD_TABLES = (
    # `time` is in seconds since 1970, `answer` is the row as JSON, and `observation` is for drift.
    """decisions (number INTEGER PRIMARY KEY, time REAL NOT NULL, model TEXT NOT NULL, camera TEXT NOT NULL,
        hash TEXT NOT NULL, file TEXT, answer TEXT NOT NULL, metadata TEXT NOT NULL,
        observation BLOB NOT NULL)""",
    # Running totals, so that nothing has to count the decisions.
    """streams (model TEXT, camera TEXT, decisions INTEGER NOT NULL, reviews INTEGER NOT NULL,
        first INTEGER NOT NULL, last INTEGER NOT NULL, PRIMARY KEY (model, camera)) WITHOUT ROWID""",
    # A kept picture, under the number of its first decision. Only the random sample has a `weight`.
    """cases (number INTEGER PRIMARY KEY, hash TEXT UNIQUE NOT NULL, picture TEXT NOT NULL,
        bytes INTEGER NOT NULL, weight REAL, turn INTEGER NOT NULL, opinions_wanted INTEGER NOT NULL,
        state TEXT NOT NULL, label TEXT)""",
    # A row is never deleted. A `label` of NULL says that the picture is of no use.
    """reviews (number INTEGER PRIMARY KEY, time REAL NOT NULL, "case" INTEGER NOT NULL,
        reviewer TEXT NOT NULL, label TEXT, undone INTEGER NOT NULL DEFAULT 0)""",
)
FIELD_INDEXES = (
    "decisions_by_model ON decisions (model)",
    "decisions_by_camera ON decisions (model, camera)",
    "cases_by_state ON cases (state, turn)",
    "sampled_cases ON cases (number) WHERE weight IS NOT NULL",
    'reviews_by_case ON reviews ("case")',
)
WAIT_SECONDS = 30


@contextmanager
def transaction(file: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """All or nothing. A project that does not exist yet reads as an empty one."""
    with explained(file, write=write):
        if write:
            file.parent.mkdir(parents=True, exist_ok=True)
        stored = write or (file.exists() and file.stat().st_size > 0)
        with closing(
            sqlite3.connect(file if stored else ":memory:", WAIT_SECONDS, isolation_level=None)
        ) as database:
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _bring_up_to_date(database, file, write=write)
            yield database
            database.execute("COMMIT")


@contextmanager
def explained(file: Path, *, write: bool) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise FieldsightError(
            f"Cannot {'write' if write else 'read'} {file}: {error}. Nothing was changed. "
            "Check the free space and the permissions, or restore the file from a backup."
        ) from error


def _bring_up_to_date(database: sqlite3.Connection, file: Path, *, write: bool) -> None:
    """Reading leaves an older file as it is: the tables that it lacks are then temporary."""
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise FieldsightError(
            f"{file} has project format {version}; this fieldsight reads up to {FORMAT}. Upgrade it."
        )
    if version == FORMAT:
        return
    for table in FIELD_TABLES if version else (*TABLES, *FIELD_TABLES):
        database.execute(f"CREATE {'' if write else 'TEMP'} TABLE {table}")
    if write:
        for index in FIELD_INDEXES:
            database.execute(f"CREATE INDEX {index}")
        database.execute(f"PRAGMA user_version = {FORMAT}")
