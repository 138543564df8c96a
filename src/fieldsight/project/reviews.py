"""The kept pictures, and what people have said about them."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fieldsight.arrays import Floats
from fieldsight.errors import FieldsightError
from fieldsight.images.formats import PROJECT_FILE
from fieldsight.project.database import transaction

FIELD_FOLDER = "field"
# Nobody has answered; one has, and a second is wanted; the answers are tied.
WAITING, SECOND_OPINION, DISPUTED = "waiting", "second opinion", "disputed"
# Settled: with a label; as of no use; as of no use, and its picture is gone.
LABELLED, DISCARDED, REMOVED = "labelled", "discarded", "removed"
OPEN_STATES = (WAITING, SECOND_OPINION, DISPUTED)

SELECT_CASES = (
    "SELECT cases.number, cases.hash, picture, weight, state, label, time, answer, metadata, observation "
    "FROM cases CROSS JOIN decisions ON decisions.number = cases.number"  # CROSS: start from the cases
)


class NoSuchCaseError(FieldsightError):
    """No picture is kept under this number."""


@dataclass(frozen=True)
class Case:
    number: int  # of its first decision
    hash: str
    picture: Path
    weight: float | None  # how many decisions it stands for; None unless it was drawn at random
    state: str
    label: str | None  # the majority's
    time: float
    answer: dict[str, Any]
    metadata: dict[str, str]
    observation: bytes


class Reviews:
    def __init__(self, project: Path) -> None:
        self.folder = project / FIELD_FOLDER
        self._file = project / PROJECT_FILE

    def counts(self) -> dict[str, int]:
        """Cases by state."""
        with transaction(self._file) as database:
            counted = dict(database.execute("SELECT state, count(*) FROM cases GROUP BY state"))
        return {state: counted.get(state, 0) for state in (*OPEN_STATES, LABELLED, DISCARDED)}

    def case(self, number: int) -> Case:
        for case in self._cases("cases.number = ? AND state != ?", number, REMOVED):
            return case
        raise _no_such_case(number)

    def among(self, numbers: Sequence[int]) -> list[Case]:
        """Those of these decisions whose picture is kept."""
        listed = "cases.number IN (SELECT value FROM json_each(?)) AND state != ?"
        return self._cases(listed, json.dumps(numbers), REMOVED)

    def labelled(self) -> list[Case]:
        return self._cases("state IN (?, ?) ORDER BY cases.number", LABELLED, SECOND_OPINION)

    def sample(self, model: str | None, most: int) -> list[Case]:
        """The newest of the random sample, answered or not, back to its `most`-th newest label."""
        of_model = "weight IS NOT NULL AND coalesce(model = ?, 1)"
        oldest = self._cases(
            f"{of_model} AND label IS NOT NULL ORDER BY cases.number DESC LIMIT 1 OFFSET ?", model, most - 1
        )
        since = oldest[0].number if oldest else 0
        return self._cases(f"{of_model} AND cases.number >= ? ORDER BY cases.number", model, since)

    def next_for(self, reviewer: str, passed_over: Collection[int]) -> Case | None:
        """The first open case that this reviewer has not answered."""
        condition = (
            "state = ? AND cases.number NOT IN (SELECT value FROM json_each(?)) AND NOT EXISTS "
            '(SELECT 1 FROM reviews WHERE "case" = cases.number AND reviewer = ? AND NOT undone) '
            "ORDER BY turn LIMIT 1"
        )
        for state in reversed(OPEN_STATES):
            for case in self._cases(condition, state, json.dumps(list(passed_over)), reviewer):
                return case
        return None

    def answer(self, number: int, reviewer: str, label: str | None) -> str:
        """Store one person's label, in place of their own earlier one only. Returns the case's state."""
        with transaction(self._file, write=True) as database:
            _withdraw(database, number, reviewer)
            database.execute(
                "INSERT INTO reviews VALUES (NULL, ?, ?, ?, ?, 0)", (time.time(), number, reviewer, label)
            )
            return _settle(database, number)

    def undo(self, number: int, reviewer: str) -> str:
        with transaction(self._file, write=True) as database:
            _withdraw(database, number, reviewer)
            return _settle(database, number)

    def votes(self) -> list[tuple[str, str, str]]:
        """The picture, reviewer and label of each answer that stands."""
        with transaction(self._file) as database:
            return database.execute(
                'SELECT picture, reviewer, reviews.label FROM reviews JOIN cases ON cases.number = "case" '
                "WHERE NOT undone AND reviews.label IS NOT NULL ORDER BY reviews.number"
            ).fetchall()

    def labels(self) -> list[str]:
        with transaction(self._file) as database:
            rows = database.execute(
                "SELECT DISTINCT label FROM reviews WHERE NOT undone AND label IS NOT NULL"
            )
            return [label for (label,) in rows]

    def _cases(self, condition: str, *values: object) -> list[Case]:
        with transaction(self._file) as database:
            rows = database.execute(f"{SELECT_CASES} WHERE {condition}", values).fetchall()
        return [self._case(*row) for row in rows]

    def _case(self, number: int, content: str, picture: str, *rest: Any) -> Case:
        weight, state, label, when, answer, metadata, seen = rest
        parsed = json.loads(answer), json.loads(metadata)
        return Case(number, content, self.folder / picture, weight, state, label, when, *parsed, seen)


def weighted(sample: Sequence[Case]) -> tuple[list[Case], Floats, bool]:
    """The labelled cases of the random sample, their weights, and whether they can speak for all decisions.

    Reviewers may get through one kind sooner, so among automatic and among doubtful decisions the labelled
    cases also stand for the unlabelled ones. That fails only where a kind has no label at all.
    """
    usable = [case for case in sample if case.state not in (DISCARDED, REMOVED)]
    weights = np.array([case.weight for case in usable], float)
    labelled = np.array([case.label is not None for case in usable], bool)
    kinds = np.unique([case.answer["action"] for case in usable], return_inverse=True)[1]
    drawn, done = np.bincount(kinds, weights), np.bincount(kinds, weights * labelled)
    return (
        [case for case in usable if case.label is not None],
        weights[labelled] * drawn[kinds[labelled]] / done[kinds[labelled]],
        bool(done.all()),
    )


def project_of_field(location: str) -> Path | None:
    """The project whose kept pictures this folder holds, if it is such a folder."""
    real = Path(location).resolve()
    return real.parent if real.name == FIELD_FOLDER and (real.parent / PROJECT_FILE).is_file() else None


def _withdraw(database: sqlite3.Connection, number: int, reviewer: str) -> None:
    database.execute('UPDATE reviews SET undone = 1 WHERE "case" = ? AND reviewer = ?', (number, reviewer))


def _settle(database: sqlite3.Connection, number: int) -> str:
    wanted = database.execute(
        "SELECT opinions_wanted FROM cases WHERE number = ? AND state != ?", (number, REMOVED)
    ).fetchone()
    if wanted is None:
        raise _no_such_case(number)
    rows = database.execute('SELECT label FROM reviews WHERE "case" = ? AND NOT undone', (number,))
    votes = Counter(label for (label,) in rows)
    label, count = votes.most_common(1)[0] if votes else (None, 0)
    if 2 * count <= votes.total():
        state, label = DISPUTED if votes else WAITING, None
    elif label is None:
        state = DISCARDED
    else:
        state = SECOND_OPINION if votes.total() < wanted[0] else LABELLED
    database.execute("UPDATE cases SET state = ?, label = ? WHERE number = ?", (state, label, number))
    return state


def _no_such_case(number: int) -> NoSuchCaseError:
    return NoSuchCaseError(f"No picture is kept for decision {number}.")
