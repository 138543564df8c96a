"""The loop inside `predict`: workers decide, and this process logs, writes and remembers how far it got."""

import hashlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from fieldsight.cache import Cache, until_finished
from fieldsight.findings import Finding
from fieldsight.images.files import Fetched, fetched, map_files
from fieldsight.images.formats import files_under
from fieldsight.images.survey import content_hash
from fieldsight.parallel import Known, batched
from fieldsight.paths import StrPath, file_versions, located, printable
from fieldsight.predictions.decisions import UNREADABLE, Predictions
from fieldsight.progress import tracked
from fieldsight.project.following import Follower
from fieldsight.project.log import DecisionLog, Entry, entries_for
from fieldsight.runtime.model import Model

SAVE_SECONDS = 2.0


@dataclass(frozen=True)
class Decided:
    """One batch. Each list is empty, or has a value for each row."""

    decisions: Predictions
    files: list[str] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    overlays: list[bytes | None] = field(default_factory=list)

    def take(self, rows: list[int]) -> "Decided":
        return Decided(
            self.decisions.take(rows),
            [self.files[row] for row in rows],
            [self.entries[row] for row in rows if self.entries],
            [self.overlays[row] for row in rows if self.overlays],
        )


@dataclass(frozen=True)
class Decider:
    """All that a worker needs."""

    model: Model
    max_megapixels: float
    maps: bool
    metadata: Mapping[str, str] | None  # None where nothing is logged

    def __call__(self, paths: list[StrPath], *, alone: bool) -> Decided:
        # The log and the maps must show the very bytes that were decided on.
        files = list(map(fetched, paths)) if self.maps or self.metadata is not None else []
        batch = self.model.run_batch(files or paths, self.max_megapixels, alone=alone, maps=self.maps)
        decided = Decided(self.model.decide(batch), [os.fspath(path) for path in paths])
        if self.metadata is not None:
            contents, metadata = list(map(_content, files)), [self.metadata] * len(files)
            decided.entries.extend(entries_for(batch, decided.decisions, contents, metadata, decided.files))
        if self.maps:
            from fieldsight.report.heatmaps import overlay

            decided.overlays.extend(
                None if row in batch.problems else overlay(self.model, batch, row)
                for row in range(len(files))
            )
        return decided


class Run:
    def __init__(self, decider: Decider, heatmaps: Path | None, log: DecisionLog | None) -> None:
        self._decider, self._heatmaps, self._log = decider, heatmaps, log
        self._told: set[str] = set()

    def once(self, files: Iterator[str], job: object) -> Iterator[Predictions]:
        """A batch that a stopped run of the same job finished stands, unless one of its files has changed."""
        decider, first = self._decider, list(islice(files, 2))
        settings = (decider.model.card, decider.max_megapixels, decider.metadata, self._heatmaps)
        with until_finished("predict", job, settings) as folder:
            journal, version, keys = Cache(folder, "decisions-1"), file_versions(2), deque[str]()
            resumed = os.access(folder, os.R_OK) and (self._heatmaps is None or self._heatmaps.exists())
            unsaved, saved = list[tuple[str, Predictions]](), time.monotonic()

            def tasks() -> Iterator[list[str] | Known[Decided]]:
                for some in batched(tracked(chain(first, files), "Predicting"), decider.model.batch_size):
                    keys.append(
                        hashlib.sha256(ascii([(path, version(path)) for path in some]).encode()).hexdigest()
                    )
                    found = dict(journal.read([keys[-1]])) if resumed else {}
                    yield Known(Decided(Predictions.unpacked(found[0]))) if found else some

            for decided in map_files(partial(decider, alone=len(first) == 1), tasks()):
                key, decisions = keys.popleft(), self._finished(decided)
                # Why a file cannot be read may pass without a change to it.
                if decided.files and (self._log or UNREADABLE not in decisions.reason):
                    unsaved.append((key, decisions))
                # What is logged must not be logged again.
                if self._log or time.monotonic() - saved > SAVE_SECONDS:
                    journal.write((key, rows.packed()) for key, rows in unsaved)
                    unsaved, saved = [], time.monotonic()
                yield decisions

    def following(
        self, folders: list[str], stop: threading.Event, until_idle: float | None
    ) -> Iterator[Predictions]:
        follower = Follower(folders)
        # After a restart, the log says which files are done.
        done = self._log.hashes_by_file(set(map(_logged_name, files_under(folders)))) if self._log else {}

        def is_new(path: str) -> bool:
            logged = done.pop(_logged_name(path), None)
            return logged is None or logged != content_hash(_content(fetched(path)))

        for ready in follower.rounds(stop.is_set, until_idle):
            new = list(filter(is_new, ready))
            batches = batched(new, self._decider.model.batch_size)
            for decided in map_files(partial(self._decider, alone=len(new) == 1), batches) if new else ():
                final = [
                    row
                    for row, (path, reason) in enumerate(
                        zip(decided.files, decided.decisions.reason, strict=True)
                    )
                    if follower.is_final(path, readable=reason != UNREADABLE)
                ]
                if final:
                    yield self._finished(decided.take(final))
                if stop.is_set():
                    return

    def _finished(self, decided: Decided) -> Predictions:
        """The decisions, given out only once they are logged."""
        if self._log and decided.entries:
            named = zip(decided.entries, map(_logged_name, decided.files), strict=True)
            self._log.append([replace(entry, file=name) for entry, name in named])
            if (problem := self._log.picture_problem) and problem not in self._told:
                self._told.add(problem)
                decided.decisions.findings.append(Finding("pictures_not_kept", problem))
        if self._heatmaps and decided.overlays:
            from fieldsight.report.heatmaps import write_heatmaps

            write_heatmaps(self._heatmaps, decided.files, decided.overlays)
        return decided.decisions


def _content(file: Fetched) -> bytes:
    return file.content if isinstance(file.content, bytes) else b""


def _logged_name(path: str) -> str:
    return printable(located(path))
