"""The project folder."""

import json
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import astuple, replace
from pathlib import Path

import filelock
import numpy as np
from pydantic import TypeAdapter

from fieldsight.dataset.dataset import SCHEMA, Dataset
from fieldsight.dataset.reading import Source
from fieldsight.dataset.splitting import Placement
from fieldsight.errors import FieldsightError
from fieldsight.images.formats import PROJECT_FILE
from fieldsight.paths import StrPath, joined, relative
from fieldsight.project.database import transaction
from fieldsight.project.models import MODELS_FOLDER, field_model, project_of_model
from fieldsight.project.records import LOOK, DataState, Event, LabelChange, ModelEntry, Settings
from fieldsight.storage import PARTIAL_PREFIX, on_this_machine, remove, written_whole

IMAGE_COLUMNS = ", ".join(f'"{name}"' for name in (*SCHEMA, "metadata"))


class Project:
    """Opening one creates nothing; the first write does."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = on_this_machine(folder, "--project")
        self.cache = self.folder / "cache"
        self.models = self.folder / MODELS_FOLDER
        self.reports = self.folder / "reports"
        self._origin = os.path.realpath(folder)
        if self.folder.exists() and not self.folder.is_dir():
            raise FieldsightError(f"--project {folder} is a file. Give a folder.")

    @classmethod
    def of_model(cls, folder: StrPath, model: Path) -> "Project":
        return cls(project_of_model(folder, model))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by every command that changes the data or the models, from its first read to its write."""
        with ExitStack() as stack:
            try:
                self.cache.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.cache / "lock", blocking=False))
            except filelock.Timeout as error:
                raise FieldsightError(
                    f"Another command is changing {self.folder}. Wait for it to end."
                ) from error
            except OSError as error:
                raise FieldsightError(
                    f"Cannot write in {self.folder}: {error.strerror}. Choose another --project."
                ) from error
            for leftover in self.models.glob(f"{PARTIAL_PREFIX}*"):
                remove(leftover)
            yield

    def settings(self) -> Settings:
        with self._open() as database:
            row = database.execute("SELECT value FROM settings WHERE name = 'data'").fetchone()
        return TypeAdapter(Settings).validate_json(row[0]) if row else Settings()

    def sources(self) -> list[Source]:
        with self._open() as database:
            return [
                self._source(text)
                for (text,) in database.execute("SELECT source FROM sources ORDER BY number")
            ]

    def dataset(self) -> Dataset:
        with self._open() as database:
            rows = database.execute(f"SELECT {IMAGE_COLUMNS} FROM images ORDER BY position").fetchall()
        columns = {name: [row[place] for row in rows] for place, name in enumerate(SCHEMA)}
        for name in ("path", "mask"):
            columns[name] = [path and joined(self._origin, path) for path in columns[name]]
        metadata = [json.loads(row[-1]) for row in rows]
        return Dataset.of(
            columns, {name: [values[name] for values in metadata] for name in (metadata[0] if rows else ())}
        )

    def require_dataset(self) -> Dataset:
        dataset = self.dataset()
        if not len(dataset):
            raise FieldsightError(
                f"There is no data in {self.folder}. Run fieldsight fit DATA, or pass --project."
            )
        return dataset

    def placements(self, split_number: int) -> dict[str, Placement]:
        with self._open() as database:
            rows = database.execute(
                "SELECT hash, side, keys FROM placements WHERE split_number = ?", (split_number,)
            )
            return {content: Placement(side, tuple(json.loads(keys))) for content, side, keys in rows}

    def label_changes(self) -> list[LabelChange]:
        with self._open() as database:
            rows = database.execute(
                "SELECT time, id, hash, old, new, origin FROM label_changes ORDER BY number"
            )
            return [LabelChange(*row) for row in rows]

    def ledger(self) -> list[Event]:
        with self._open() as database:
            return [
                Event(*row)
                for row in database.execute("SELECT time, event, detail, model FROM ledger ORDER BY number")
            ]

    def looks_at(self, hashes: Sequence[str]) -> list[int]:
        """The ledger numbers of the looks that included any of these images, under whatever name or split."""
        wanted = _short(hashes)
        with self._open() as database:
            looks = database.execute("SELECT number, images FROM ledger WHERE event = ?", (LOOK,))
            return [number for number, images in looks if np.isin(np.frombuffer(images, "<u8"), wanted).any()]

    def entries(self) -> list[ModelEntry]:
        with self._open() as database:
            rows = database.execute(
                "SELECT id, time, split_number, ledger_number, goal_met, calibration_source FROM models "
                "ORDER BY number"
            ).fetchall()
        return [
            ModelEntry(
                name, time, split, ledger, None if met is None else bool(met), source and self._source(source)
            )
            for name, time, split, ledger, met, source in rows
        ]

    def entry(self, model: str) -> ModelEntry | None:
        return next((entry for entry in self.entries() if entry.id == model), None)

    def field_model(self) -> str | None:
        with self._open() as database:
            return field_model(database)

    def new_model_id(self) -> str:
        """The random part tells apart the models of different projects."""
        return f"m{len(self.entries()) + 1}-{secrets.token_hex(2)}"

    def record(self, event: Event, hashes: Sequence[str] = ()) -> None:
        with self._open(write=True) as database:
            self._record(database, event, hashes)

    def look(self, event: Event, hashes: Sequence[str]) -> list[int]:
        """Count a look, and return all looks at these images."""
        self.record(event, hashes)
        return self.looks_at(hashes)

    def save(self, state: DataState) -> None:
        with self._open(write=True) as database:
            self._save(database, state)

    def save_model(
        self,
        entry: ModelEntry,
        write: Callable[[Path], None],
        state: DataState | None,
        held_out: Sequence[str],
    ) -> None:
        """Store a model together with the data that it was fitted on or the look that it took."""
        folder = self.models / entry.id
        try:
            with written_whole(folder) as partial:
                partial.mkdir()
                write(partial)
            with self._open(write=True) as database:
                if state is not None:
                    self._save(database, state)
                source = entry.calibration_source and self._source_text(entry.calibration_source)
                database.execute(
                    "INSERT INTO models VALUES (NULL, ?, ?, ?, (SELECT coalesce(max(number), 0) FROM "
                    "ledger), ?, ?)",
                    (entry.id, entry.time, entry.split_number, entry.goal_met, source),
                )
                if entry.calibration_source:
                    detail = f"recalibrate on {entry.calibration_source.name}"
                    self._record(database, Event(entry.time, LOOK, detail, entry.id), held_out)
        except BaseException:
            if self.entry(entry.id) is None:
                remove(folder)
            raise

    def _open(self, *, write: bool = False) -> AbstractContextManager[sqlite3.Connection]:
        return transaction(self.folder / PROJECT_FILE, write=write)

    def _record(self, database: sqlite3.Connection, event: Event, hashes: Sequence[str] = ()) -> None:
        database.execute(
            "INSERT INTO ledger VALUES (NULL, ?, ?, ?, ?, ?)", (*astuple(event), _short(hashes).tobytes())
        )

    def _save(self, database: sqlite3.Connection, state: DataState) -> None:
        settings = TypeAdapter(Settings).dump_json(state.settings).decode()
        database.execute("INSERT OR REPLACE INTO settings VALUES ('data', ?)", (settings,))
        database.execute("DELETE FROM sources")
        database.executemany(
            "INSERT INTO sources VALUES (?, ?)", enumerate(map(self._source_text, state.sources))
        )
        stored = {
            name: [path and relative(path, self._origin) for path in state.dataset[name]]
            for name in ("path", "mask")
        }
        names = list(state.dataset.metadata)
        rows = (
            (*row[: len(SCHEMA)], json.dumps(dict(zip(names, row[len(SCHEMA) :], strict=True))))
            for row in state.dataset.with_columns(**stored).frame.iter_rows()
        )
        database.execute("DELETE FROM images")
        database.executemany(f"INSERT INTO images ({IMAGE_COLUMNS}) VALUES (?{', ?' * len(SCHEMA)})", rows)
        database.executemany(
            "INSERT OR REPLACE INTO placements VALUES (?, ?, ?, ?)",
            (
                (state.settings.split_number, content, at.side, json.dumps(at.keys))
                for content, at in state.placements.items()
            ),
        )
        database.executemany(
            "INSERT INTO label_changes VALUES (NULL, ?, ?, ?, ?, ?, ?)", map(astuple, state.label_changes)
        )
        for event in state.events:
            self._record(database, event)

    def _source(self, text: str) -> Source:
        source = TypeAdapter(Source).validate_json(text)
        root = source.root and joined(self._origin, source.root)
        return replace(source, location=joined(self._origin, source.location), root=root)

    def _source_text(self, source: Source) -> str:
        root = source.root and relative(source.root, self._origin)
        return json.dumps(
            {"location": relative(source.location, self._origin), "root": root, "column": source.column}
        )


def _short(hashes: Sequence[str]) -> np.ndarray[tuple[int], np.dtype[np.uint64]]:
    return np.frombuffer(bytes.fromhex("".join(content[:16] for content in hashes)), "<u8")
