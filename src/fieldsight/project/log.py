"""Writing the decision log, and keeping the pictures that a person should see."""

import hashlib
import json
import math
import os
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldsight.drift.observations import observe, with_decisions
from fieldsight.drift.reference import CAMERA
from fieldsight.errors import FieldsightError, check_seed
from fieldsight.images.formats import PROJECT_FILE
from fieldsight.images.survey import content_hash
from fieldsight.names import name_key
from fieldsight.predictions.decisions import REVIEW, UNREADABLE, Predictions
from fieldsight.project.database import explained, transaction
from fieldsight.project.reviews import DISCARDED, FIELD_FOLDER, REMOVED, WAITING
from fieldsight.runtime.model import Batch

MEGABYTE = 10**6
LOCK_WAIT_SECONDS = 5
MOST_FIELDS, LONGEST_FIELD = 32, 200
SUFFIXES = {
    b"\xff\xd8": ".jpg",
    b"\x89P": ".png",
    b"BM": ".bmp",
    b"II": ".tif",
    b"MM": ".tif",
    b"RI": ".webp",
}


@dataclass(frozen=True)
class Keeping:
    """Which pictures are kept beside those for review, and how much disk all may take."""

    sample: float = 0.02  # of all images, whatever was decided
    disk_cap: float = 2000  # megabytes
    second_opinions: float = 0.1  # of the kept pictures, those that two people are asked about
    seed: int = 0

    def __post_init__(self) -> None:
        check_seed(self.seed)
        for option, share in (("--sample", self.sample), ("--second-opinions", self.second_opinions)):
            if not 0 <= share <= 1:
                raise FieldsightError(f"{option} takes a share from 0 to 1, such as 0.02, not {share:g}.")
        if not 0 <= self.disk_cap < math.inf:
            raise FieldsightError(f"--disk-cap takes megabytes, 0 or more, not {self.disk_cap:g}.")


@dataclass(frozen=True)
class Entry:
    row: dict[str, Any]  # as `predict` writes it
    content: bytes
    hash: str
    observation: bytes
    metadata: Mapping[str, str]
    file: str | None = None  # where `predict` read it; an upload has none


def entries_for(
    batch: Batch,
    decisions: Predictions,
    contents: Sequence[bytes],
    metadata: Sequence[Mapping[str, str]],
    files: Sequence[str | None],
) -> list[Entry]:
    observed = with_decisions(observe(batch), decisions)
    return [
        Entry(row, content, content_hash(content), found.tobytes(), fields, file)
        for row, content, found, fields, file in zip(
            decisions, contents, observed, metadata, files, strict=True
        )
    ]


def draw(purpose: str, seed: int, name: str) -> float:
    """A lot from 0 to 1 that depends on the name alone, so that a restart or a retry draws the same."""
    return (
        int.from_bytes(hashlib.blake2b(f"{purpose}:{seed}:{name}".encode(), digest_size=6).digest()) / 2**48
    )


def checked_metadata(fields: Mapping[str, object]) -> dict[str, str]:
    if len(fields) > MOST_FIELDS:
        raise FieldsightError(f"An image takes at most {MOST_FIELDS} metadata fields, not {len(fields):,}.")
    checked = {name_key(name): str(value).strip() for name, value in fields.items()}
    for name, value in checked.items():
        if not name or max(len(name), len(value)) > LONGEST_FIELD or not (name + value).isprintable():
            raise FieldsightError(
                f"The metadata {name[:40]!r} needs a name and a value of printable text, each of at most "
                f"{LONGEST_FIELD} characters."
            )
    return {name: value for name, value in checked.items() if value}


class DecisionLog:
    """For one thread at a time. Several processes may log into one project."""

    def __init__(self, project: Path, keeping: Keeping) -> None:
        self.keeping = keeping
        self.picture_problem: str | None = None  # why the last picture that was wanted was not kept
        self._file = project / PROJECT_FILE
        self._pictures = project / FIELD_FOLDER
        with transaction(self._file, write=True) as database:
            self._pictures.mkdir(exist_ok=True)
            database.execute("INSERT OR IGNORE INTO settings VALUES ('kept_bytes', 0)")
            self.kept_bytes = _kept_bytes(database)
        if self.kept_bytes >= keeping.disk_cap * MEGABYTE:
            self.picture_problem = self._cap_message()
        with explained(self._file, write=True):
            self._identity = self._file.stat()
            self._database = sqlite3.connect(
                self._file, LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            # With a write-ahead log no reader holds up a decision, and FULL flushes it at each commit.
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute("PRAGMA fullfsync = ON")  # on macOS, fsync stops at the drive's cache

    def close(self) -> None:
        # Unless another process still logs, leave a single file, which opens on a read-only disk too.
        with suppress(sqlite3.Error):
            self._database.execute("PRAGMA busy_timeout = 0")
            self._database.execute("PRAGMA journal_mode = DELETE")
        self._database.close()

    def append(self, entries: Sequence[Entry]) -> list[int]:
        """Store all or none, and return their numbers once they are on the disk."""
        database, written = self._database, list[Path]()
        with explained(self._file, write=True):
            # Writes to a deleted file succeed, and are lost.
            if not os.path.samestat(self._identity, self._file.stat()):
                raise OSError("another file has taken its place; start again to use that one")
            try:
                database.execute("BEGIN IMMEDIATE")
                numbers = [self._insert(entry, written) for entry in entries]
                if written and os.name == "posix":
                    _flush_folder(self._pictures)
                database.execute("COMMIT")
            except (sqlite3.Error, OSError):
                for picture in written:
                    picture.unlink(missing_ok=True)
                database.rollback()
                raise
        return numbers

    def hashes_by_file(self, files: set[str]) -> dict[str, str]:
        """The content that each of these files had when it was last decided."""
        with transaction(self._file) as database:
            rows = database.execute("SELECT file, hash FROM decisions WHERE file IS NOT NULL ORDER BY number")
            return {file: content for file, content in rows if file in files}

    def _insert(self, entry: Entry, written: list[Path]) -> int:
        row, camera = entry.row, entry.metadata.get(CAMERA, "")
        values = (json.dumps(row), json.dumps(entry.metadata), entry.observation)
        number = self._database.execute(
            "INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            (time.time(), row["model"], camera, entry.hash, entry.file, *values),
        ).lastrowid
        assert number is not None
        for_review = row["action"] == REVIEW
        self._database.execute(
            "INSERT INTO streams VALUES (?, ?, 1, ?, ?, ?) ON CONFLICT (model, camera) DO UPDATE SET "
            "decisions = decisions + 1, reviews = reviews + excluded.reviews, last = excluded.last",
            (row["model"], camera, for_review, number, number),
        )
        sampled = draw("sample", self.keeping.seed, entry.hash) < self.keeping.sample
        if (for_review or sampled) and row["reason"] != UNREADABLE:
            written += self._keep(entry, number, sampled=sampled)
        return number

    def _keep(self, entry: Entry, number: int, *, sampled: bool) -> list[Path]:
        database, size = self._database, len(entry.content)
        known = database.execute("SELECT state FROM cases WHERE hash = ?", (entry.hash,)).fetchone()
        if known:
            return []
        if not self._make_room(size):
            self.picture_problem = self._cap_message()
            return []
        # Images are read by content, so the ending only helps a person who opens the folder.
        picture = self._pictures / (entry.hash + SUFFIXES.get(entry.content[:2], ".image"))
        try:
            with picture.open("wb") as file:
                file.write(entry.content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            self.picture_problem = f"Pictures are not being kept: {error.strerror} in {self._pictures}."
            with suppress(OSError):
                picture.unlink()
            return []
        opinions = 1 + (draw("second opinion", self.keeping.seed, entry.hash) < self.keeping.second_opinions)
        # The sample comes first, newest first, so that a backlog cannot starve the field figures.
        weight, turn = (1 / self.keeping.sample, -number) if sampled else (None, number)
        database.execute(
            "INSERT INTO cases VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            (number, entry.hash, picture.name, size, weight, turn, opinions, WAITING),
        )
        self._count(size)
        self.picture_problem = None
        return [picture]

    def _make_room(self, size: int) -> bool:
        """Only pictures that a reviewer has discarded may go."""
        self.kept_bytes = _kept_bytes(self._database)
        while self.kept_bytes + size > self.keeping.disk_cap * MEGABYTE:
            oldest = self._database.execute(
                "SELECT number, picture, bytes FROM cases WHERE state = ? ORDER BY turn LIMIT 1", (DISCARDED,)
            ).fetchone()
            if oldest is None:
                return False
            (self._pictures / oldest[1]).unlink(missing_ok=True)
            self._database.execute("UPDATE cases SET state = ? WHERE number = ?", (REMOVED, oldest[0]))
            self._count(-oldest[2])
        return True

    def _count(self, size: int) -> None:
        self.kept_bytes += size
        self._database.execute("UPDATE settings SET value = ? WHERE name = 'kept_bytes'", (self.kept_bytes,))

    def _cap_message(self) -> str:
        return (
            f"The disk cap of {self.keeping.disk_cap:,g} MB is reached. Decisions are still logged, but "
            "pictures are not being kept, so new doubtful cases cannot be reviewed here. Raise --disk-cap."
        )


def _kept_bytes(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT value FROM settings WHERE name = 'kept_bytes'").fetchone()[0])


def _flush_folder(folder: Path) -> None:
    """A new file's name survives a power cut only once its folder has been flushed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
