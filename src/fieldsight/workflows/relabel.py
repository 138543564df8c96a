import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fieldsight.auditing.noise import ANSWER
from fieldsight.cluster import spreading
from fieldsight.dataset.dataset import TEST, Dataset
from fieldsight.findings import Finding, about_images, some_of
from fieldsight.paths import StrPath, joined, located, parent
from fieldsight.project.intake import take_in
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.project.records import RELABEL, Event, LabelChange, now
from fieldsight.tables.categories import MISSING, positions
from fieldsight.tables.read import TableSource, read_table
from fieldsight.tables.table import Table

ANSWER_COLUMNS = (ANSWER, "label")


@dataclass(frozen=True)
class Relabelling:
    changes: list[LabelChange]
    unchanged: int
    findings: list[Finding]


@spreading
def relabel(
    table: TableSource,
    *,
    project: StrPath = DEFAULT_PROJECT,
    column: Mapping[str, str] | None = None,
    new_classes: bool = False,
    seed: int = 0,
    ray: str | None = None,
) -> Relabelling:
    """Apply a table of `path` or `id` and `label`.

    The project keeps the history; no file is moved or changed.
    """
    store = Project(project)
    store.require_dataset()
    answers = read_table(table, expected=("path", "id", *ANSWER_COLUMNS), column=column)
    with store.locked():
        dataset = store.dataset()
        rows = _rows(
            answers, dataset, parent(located(table)) if isinstance(table, str | os.PathLike) else "."
        )
        labels = _labels(answers, dataset.labels().names, new_classes=new_classes)
        hashes, wanted = dataset["hash"], dict[str, str]()
        disagrees = [
            label is not None and wanted.setdefault(hashes[row], label) != label
            for row, label in zip(rows, labels, strict=True)
        ]
        answers.refuse(np.array(disagrees), "an earlier row gives this image another label. Keep one.")
        time = now()
        changes = [
            LabelChange(time, name, content, label, wanted[content], RELABEL)
            for name, content, label in zip(dataset["id"], hashes, dataset["label"], strict=True)
            if wanted.get(content, label) != label
        ]
        intake = take_in(store, None, store.settings(), seed, corrections=changes)
        sealed = sorted({change.id for change in changes} & set(dataset.part(TEST)["id"]))
        if sealed:
            intake.state.events.append(Event(time, RELABEL, f"test labels changed: {some_of(sealed)}"))
        store.save(intake.state)
    advice = (
        "If only the model's mistakes were checked, the next test will flatter it. The ledger notes this."
    )
    findings = [
        *about_images("test_relabelled", "relabelled in the test set", sealed, advice),
        *intake.findings,
    ]
    return Relabelling(changes, len(wanted) - len({change.hash for change in changes}), findings)


def _rows(answers: Table, dataset: Dataset, folder: str) -> list[int]:
    """Each answer's image, by its id, or by a path from the working directory or the table's folder."""
    by_id = {name: row for row, name in enumerate(dataset["id"])}
    by_path = {os.path.realpath(path): row for row, path in enumerate(dataset["path"])}
    column = answers.find("id") or "path"
    names = answers.filled_text(column).str.replace_all("\\", "/", literal=True).to_list()
    rows = [
        by_id.get(
            name,
            by_path.get(os.path.realpath(name), by_path.get(os.path.realpath(joined(folder, name)), MISSING)),
        )
        for name in names
    ]
    if MISSING in rows:
        name, example = names[rows.index(MISSING)], dataset["id"][0]
        problem = f'"{name}" is not an image of the project, whose ids are like "{example}".'
        answers.refuse(np.array(rows) == MISSING, problem)
    return rows


def _labels(answers: Table, classes: tuple[str, ...], *, new_classes: bool) -> list[str | None]:
    """In the project's spelling. None where a reviewer left `correct_label` empty."""
    is_review = answers.find(ANSWER)
    typed = (answers.text(ANSWER) if is_review else answers.filled_text("label")).to_list()
    found = positions([label or "" for label in typed], classes)
    unknown = np.array([label is not None and at == MISSING for label, at in zip(typed, found, strict=True)])
    if unknown.any() and not new_classes:
        problem = f'"{typed[int(unknown.argmax())]}" is not one of the classes {some_of(classes, 12)}.'
        answers.refuse(unknown, f"{problem} Mend it, or pass --new-classes.")
    return [label if at == MISSING else classes[at] for label, at in zip(typed, found, strict=True)]
