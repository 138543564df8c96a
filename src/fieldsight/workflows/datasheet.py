from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldsight.cluster import spreading
from fieldsight.dataset.adequacy import class_counts, part_sizes
from fieldsight.errors import FieldsightError, check_seed
from fieldsight.findings import Finding
from fieldsight.paths import StrPath, shown
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.report.documents import DATASHEET_FILE, Example, datasheet_text, open_questions
from fieldsight.report.thumbnails import thumbnail
from fieldsight.storage import write_text, written_whole
from fieldsight.workflows.inspection import Inspection, inspect_data

EXAMPLES = 4
PICTURES_FOLDER = "datasheet-images"


@dataclass(frozen=True)
class Datasheet:
    file: str
    open_questions: list[str]
    findings: list[Finding]


@spreading
def datasheet(*, project: StrPath = DEFAULT_PROJECT, seed: int = 0, ray: str | None = None) -> Datasheet:
    """Write the project's datasheet.

    A rerun replaces the measured parts, and keeps all that the user wrote.
    """
    check_seed(seed)
    store = Project(project)
    stored = store.require_dataset()
    file = store.folder / DATASHEET_FILE
    with store.locked():
        inspection = inspect_data(store, None, {}, seed, use_network=True)
        examples = _examples(inspection, store.folder)
        try:
            earlier = file.read_text(encoding="utf-8-sig") if file.exists() else None
        except (OSError, UnicodeDecodeError) as error:
            raise FieldsightError(
                f"Cannot read {file}. Save it as UTF-8 text; it has not been changed."
            ) from error
        text = datasheet_text(
            earlier,
            audit=inspection.audit,
            sources=[source.name for source in store.sources()],
            counts=class_counts(stored),
            sizes=part_sizes(stored),
            grouping=store.settings().grouping,
            label_changes=store.label_changes(),
            examples=examples,
        )
        write_text(file, text)
    return Datasheet(shown(file), open_questions(text), inspection.audit.findings)


def _examples(inspection: Inspection, folder: Path) -> dict[str, dict[str, list[Example]]]:
    """For each class, the surest images and those nearest to another class, one per group."""
    if inspection.probe is None or (rows := inspection.probe.rows).probabilities is None:
        return {}
    files = dict(
        zip(
            inspection.dataset["id"],
            zip(inspection.dataset["path"], inspection.dataset["hash"], strict=True),
            strict=True,
        )
    )
    everyone, others = np.arange(len(rows)), rows.probabilities.copy()
    others[everyone, rows.truth] = 0
    margins = rows.probabilities[everyone, rows.truth] - others.max(axis=1)

    def best(order: np.ndarray[tuple[int], np.dtype[np.intp]], *, with_rival: bool) -> list[Example]:
        chosen = order[np.sort(np.unique(rows.groups[order], return_index=True)[1])][:EXAMPLES]
        examples = []
        for row, name in zip(chosen, rows.ids_of(chosen), strict=True):
            picture = f"{PICTURES_FOLDER}/{files[name][1]}.jpg"
            with written_whole(folder / picture) as partial:
                partial.write_bytes(thumbnail(files[name][0]))
            examples.append(
                Example(name, picture, rows.classes[others[row].argmax()] if with_rival else None)
            )
        return examples

    guide = {}
    for label, name in enumerate(rows.classes):
        members = np.flatnonzero(rows.truth == label)
        by_margin = members[np.argsort(-margins[members], kind="stable")]
        sure, rest = np.array_split(by_margin, 2)
        guide[name] = {"Typical": best(sure, with_rival=False)}
        if len(rows.classes) > 1:
            guide[name]["Borderline"] = best(
                rest[np.argsort(np.abs(margins[rest]), kind="stable")], with_rival=True
            )
    return guide
