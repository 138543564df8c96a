"""HTML pages. Each is one file that loads nothing from outside."""

import html
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

import jinja2
import numpy as np
import polars as pl

from fieldsight.dataset.dataset import TEST, Dataset
from fieldsight.evaluation.results import Evaluation, Record
from fieldsight.paths import shown
from fieldsight.report.wording import METRIC_NAMES, verdict

if TYPE_CHECKING:
    from fieldsight.auditing.results import Audit
    from fieldsight.runtime.card import Card
    from fieldsight.training.story import Story

MATRIX_UP_TO = 24  # classes; beyond that a list of the commonest confusions reads better
CONFUSIONS, PICTURED_ERRORS, LISTED_ERRORS = 60, 300, 1500
SHOWN_SETS, SHOWN_PER_SET, SHOWN_IMAGES = 24, 6, 48


@dataclass(frozen=True)
class Gallery:
    heatmaps: dict[str, str] = field(default_factory=dict)  # data URLs, by path
    flagged: list[Record] = field(default_factory=list)


@cache
def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("fieldsight.report"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def evaluation_page(
    evaluation: Evaluation,
    title: str,
    *,
    card: "Card | None" = None,
    images: Dataset | None = None,
    grouped: Dataset | None = None,
    gallery: Gallery | None = None,
    story: "Story | None" = None,
) -> str:
    """`images` gives the errors their pictures, and `grouped` adds a gallery of its largest groups."""
    confusion = np.array(evaluation.confusion or [[0]])
    mistakes = confusion - np.diag(confusion.diagonal())
    cells = np.argsort(-mistakes, axis=None, kind="stable")[: min(CONFUSIONS, np.count_nonzero(mistakes))]
    confusions = [
        (int(truth), int(choice))
        for truth, choice in zip(*np.unravel_index(cells, mistakes.shape), strict=True)
    ]
    has_matrix = len(evaluation.classes) <= MATRIX_UP_TO
    clickable = (
        None if has_matrix else {(evaluation.classes[t], evaluation.classes[c]) for t, c in confusions}
    )
    errors = _spread_over_cells(evaluation.errors, PICTURED_ERRORS if images else LISTED_ERRORS, clickable)
    paths = dict(zip(images["id"], images["path"], strict=True)) if images else {}
    groups = _largest_groups(grouped)
    return (
        templates()
        .get_template("evaluation.html")
        .render(
            title=title,
            evaluation=evaluation,
            card=card,
            verdict=verdict(evaluation),
            names=METRIC_NAMES,
            has_matrix=has_matrix,
            confusions=confusions,
            position={name: place for place, name in enumerate(evaluation.classes)},
            classes=sorted(
                evaluation.per_class.items(),
                key=lambda entry: 2 if entry[1].recall.value is None else entry[1].recall.value,
            ),
            errors=errors,
            error_count=int(mistakes.sum()),
            paths=paths,
            groups=groups,
            story=story,
            gallery=gallery or Gallery(),
            pictures=_pictures(
                [
                    *(paths[e["id"]] for e in errors if e["id"] in paths),
                    *(path for group in groups for path in group["paths"]),
                ]
            ),
        )
    )


def audit_page(audit: "Audit", dataset: Dataset | None) -> str:
    duplicates = [
        replace(found, paths=found.paths[:SHOWN_PER_SET]) for found in audit.duplicates[:SHOWN_SETS]
    ]
    issues = audit.label_issues[:SHOWN_IMAGES]
    kinds = dict.fromkeys(issue.kind for issue in audit.quality)
    quality = {kind: [issue.path for issue in audit.quality if issue.kind == kind] for kind in kinds}
    groups = _largest_groups(dataset)
    pictured = [
        *(path for found in duplicates for path in found.paths),
        *(issue.path for issue in issues if issue.path),
        *(path for paths in quality.values() for path in paths[:SHOWN_IMAGES]),
        *(path for group in groups for path in group["paths"]),
    ]
    return (
        templates()
        .get_template("audit.html")
        .render(
            title="Audit",
            audit=audit,
            duplicates=duplicates,
            issues=issues,
            quality=quality,
            limit=SHOWN_IMAGES,
            groups=groups,
            pictures=_pictures(pictured),
        )
    )


def for_notebook(page: str) -> str:
    """In a frame, so that the page's styles and script leave the notebook alone."""
    return (
        '<iframe sandbox="allow-scripts" style="width:100%;height:640px;border:0" '
        f'srcdoc="{html.escape(page)}"></iframe>'
    )


def _pictures(paths: list[str]) -> dict[str, str]:
    if not paths:
        return {}
    from fieldsight.report.thumbnails import inline_pictures

    return inline_pictures(paths)


def _spread_over_cells(errors: list[Record], limit: int, first: set[tuple[str, str]] | None) -> list[Record]:
    """At most `limit` errors, in their order, taken from the cells in turn so that each has some."""
    taken: Counter[tuple[str, str]] = Counter()
    turns = []
    for error in errors:
        cell = (error["label"], error["predicted"])
        taken[cell] += 1
        turns.append((first is not None and cell not in first, taken[cell]))
    return [errors[place] for place in sorted(sorted(range(len(errors)), key=turns.__getitem__)[:limit])]


def _largest_groups(dataset: Dataset | None) -> list[Record]:
    if dataset is None:
        return []
    grouped = dataset.frame.filter(pl.col("split").ne_missing(TEST)).group_by("group", maintain_order=True)
    listed = grouped.agg("path", pl.col("label").unique(maintain_order=True), pl.len()).filter(
        pl.col("len") > 1
    )
    largest = listed.sort("len", descending=True, maintain_order=True).head(SHOWN_SETS // 2)
    return [
        Record(paths=list(map(shown, paths[:SHOWN_PER_SET])), labels=labels, images=count)
        for _, paths, labels, count in largest.iter_rows()
    ]
