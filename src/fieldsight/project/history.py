"""Reading the decision log. Each query follows an index, so none slows down as the log grows."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from fieldsight.drift.observations import OBSERVATION
from fieldsight.drift.streams import Stream
from fieldsight.images.formats import PROJECT_FILE
from fieldsight.project.database import transaction

SELECT_STREAM = "SELECT number, time, camera, observation FROM decisions WHERE model = ?"


@dataclass(frozen=True)
class Totals:
    """Of one camera under one model."""

    camera: str
    decisions: int
    reviews: int
    first: int
    last: int
    last_time: float


@dataclass(frozen=True)
class LoggedDecision:
    number: int
    time: str
    answer: dict[str, Any]  # the row, as it was sent
    metadata: dict[str, str]
    state: str | None  # of its review; None where no picture was kept
    label: str | None  # the reviewers' answer


class History:
    def __init__(self, project: Path) -> None:
        self._file = project / PROJECT_FILE

    def count(self) -> int:
        with transaction(self._file) as database:
            return int(database.execute("SELECT coalesce(max(number), 0) FROM decisions").fetchone()[0])

    def models(self) -> list[str]:
        """Those that have decided something, the latest first."""
        with transaction(self._file) as database:
            rows = database.execute("SELECT model FROM streams GROUP BY model ORDER BY max(last) DESC")
            return [model for (model,) in rows]

    def totals(self, model: str) -> list[Totals]:
        """The camera that spoke last comes first."""
        with transaction(self._file) as database:
            rows = database.execute(
                "SELECT streams.camera, streams.decisions, reviews, first, last, time FROM streams "
                "CROSS JOIN decisions ON number = last WHERE streams.model = ? ORDER BY last DESC",
                (model,),
            )
            return [Totals(*row) for row in rows]

    def latest(self, model: str, camera: str | None, count: int) -> Stream:
        condition, values = ("", ()) if camera is None else ("AND camera = ?", (camera,))
        with transaction(self._file) as database:
            rows = database.execute(
                f"{SELECT_STREAM} {condition} ORDER BY number DESC LIMIT ?", (model, *values, count)
            )
            return _stream(rows.fetchall()[::-1])

    def periods(self, model: str, edges: list[int], most: int) -> list[Stream]:
        """The last few decisions between each two of these numbers."""
        query = f"{SELECT_STREAM} AND number >= ? AND number < ? ORDER BY number DESC LIMIT ?"
        with transaction(self._file) as database:
            found = [
                database.execute(query, (model, *edges[at : at + 2], most)).fetchall()[::-1]
                for at in range(len(edges) - 1)
            ]
        return [_stream(rows) for rows in found if rows]

    def decisions(self, after: int, count: int) -> list[LoggedDecision]:
        with transaction(self._file) as database:
            rows = database.execute(
                "SELECT decisions.number, time, answer, metadata, state, label FROM decisions "
                "LEFT JOIN cases USING (hash) WHERE decisions.number > ? ORDER BY decisions.number LIMIT ?",
                (after, count),
            ).fetchall()
        return [
            LoggedDecision(number, written_time(when), json.loads(answer), json.loads(metadata), *review)
            for number, when, answer, metadata, *review in rows
        ]


def written_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _stream(rows: list[Any]) -> Stream:
    return Stream(
        np.array([row[0] for row in rows], np.int64),
        np.array([row[1] for row in rows], float),
        np.array([row[2] for row in rows], object),
        np.frombuffer(b"".join(row[3] for row in rows), OBSERVATION),
    )
