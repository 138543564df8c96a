"""Any model's predictions, from a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fieldsight.arrays import Floats, Ints
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, about_images, some_of
from fieldsight.names import natural_key
from fieldsight.predictions.labelled import LabelledPredictions, default_positive
from fieldsight.stats.components import components, links_within
from fieldsight.tables.categories import MISSING, categorise, class_position, normal_position, positions
from fieldsight.tables.grouping import group_codes, pattern_groups
from fieldsight.tables.read import TableSource, read_table
from fieldsight.tables.table import Table, column_key

CLASS_COLUMN = re.compile(r"(prob|logit)\s*\.\s*(.+)", re.IGNORECASE | re.DOTALL)
MAX_CLASSES = 5_000  # the confusion matrix has the square of this many cells
SUM_TOLERANCE = 0.01
MAX_ROUNDING = 0.25


@dataclass(frozen=True)
class TableOptions:
    column: Mapping[str, str] | None = None
    group: Sequence[str] = ()
    group_pattern: str | None = None
    slices: Sequence[str] = ()
    positive: str | None = None
    normal: str | None = None


def open_predictions(source: TableSource, options: TableOptions) -> Table:
    def is_numeric(name: str) -> bool:
        return bool(CLASS_COLUMN.fullmatch(name)) or column_key(name) in ("score", "confidence")

    expected = ("label", "predicted", "score", "id")
    table = read_table(source, expected=expected, column=options.column, is_numeric=is_numeric)
    if options.positive is None and table.find("predicted") and (score := table.find("score")):
        return replace(table, frame=table.frame.drop(score))  # nothing says which class it speaks of
    return table


def parse_predictions(
    tables: Sequence[Table], options: TableOptions
) -> tuple[list[LabelledPredictions], list[Finding]]:
    """The predictions in each table, all under one list of classes."""
    classes, findings = _classes(tables, options)
    normal = normal_position(options.normal, classes)
    positive = default_positive(len(classes), normal)
    if options.positive is not None:
        positive = class_position(options.positive, classes, "--positive")
        if len(classes) == 2 and normal is None:
            normal = 1 - positive
    parsed = []
    for table in tables:
        ids = _ids(table)
        groups, ungrouped = _groups(table, options)
        sliced = [table.require(name, "Check --slice.") for name in options.slices if table is tables[0]]
        metadata = {name: table.frame[name] for name in sliced}
        rows = LabelledPredictions(
            classes, _codes(table, "label", classes), groups, ids, metadata, normal, positive
        )
        parsed.append(_with_outputs(rows, table))
        findings += about_images("no_group", "with no group, each taken as its own", rows.ids_of(ungrouped))
    if len({rows.score is None for rows in parsed}) > 1 and len(classes) > 2:
        raise FieldsightError(
            f"Only one of {tables[0].name} and {tables[1].name} has a score. Give both the same columns."
        )
    if parsed[0].score is not None and len(classes) > 2:
        parsed = [_one_against_rest(rows) for rows in parsed]
    return parsed, findings


def stated_groups(table: Table, options: TableOptions) -> list[pl.Series]:
    columns = [table.frame[table.require(name, "Check --group.")] for name in options.group]
    if options.group_pattern is not None:
        names = table.text(
            "path" if table.find("path") else table.require("id", "--group-pattern reads path or id.")
        )
        columns.append(pattern_groups(names.fill_null("").to_list(), options.group_pattern))
    return columns


def _class_columns(table: Table) -> tuple[str, dict[str, str]]:
    """Which kind of output a table holds, and its column for each class."""
    matches = [match for name in table.frame.columns if (match := CLASS_COLUMN.fullmatch(name))]
    for kind in ("logit", "prob"):
        if columns := {match[2]: match[0] for match in matches if match[1].lower() == kind}:
            return kind, columns
    for kind in ("score", "predicted"):
        if table.find(kind):
            return kind, {}
    raise FieldsightError(
        f"{table.name} holds no predictions. Its columns are {some_of(table.frame.columns, 12)}. It needs "
        "prob.CLASS or logit.CLASS columns, predicted, or score; --column predicted=NAME maps a name."
    )


def _classes(tables: Sequence[Table], options: TableOptions) -> tuple[tuple[str, ...], list[Finding]]:
    kind, declared = _class_columns(tables[0])
    typed = pl.concat([table.text("label") for table in tables])
    if typed.n_unique() > 4 * MAX_CLASSES:
        raise FieldsightError(
            f"{tables[0].name} has over {MAX_CLASSES:,} classes. Is label the right column?"
        )
    labels = categorise(typed, keep_apart=declared)
    if len(declared) > 1:
        # A header's letter case is often the spreadsheet's doing, so the labels' spelling wins.
        names = list(declared)
        for label, position in zip(labels.names, positions(labels.names, list(declared)), strict=True):
            if (
                position != MISSING
                and names[position] not in labels.names
                and label.lower() == names[position].lower()
            ):
                names[position] = label
    else:
        others = list(declared)
        if kind == "score" and options.positive is not None and len(labels.names) < 2:
            others.append(str(options.positive))
        if all(table.find("predicted") for table in tables) and kind == "predicted":
            others += categorise(pl.concat([table.text("predicted") for table in tables])).names
        unseen = [
            name for name, at in zip(others, positions(others, labels.names), strict=True) if at == MISSING
        ]
        names = [*labels.names, *unseen]
        if len(names) == 1 and kind != "predicted":
            names.append(f"not {names[0]}")
    if kind == "score" and options.positive is None:
        raise FieldsightError(
            f"{tables[0].name} has a score column. Say which class a high score points to with "
            f"--positive CLASS: {some_of(labels.names, 12)}."
        )
    if len(names) > MAX_CLASSES:
        raise FieldsightError(f"{tables[0].name} has {len(names):,} classes; the limit is {MAX_CLASSES:,}.")
    return tuple(sorted(names, key=natural_key)), labels.findings()


def _codes(table: Table, name: str, classes: Sequence[str]) -> Ints:
    typed = table.frame[table.require(name)]
    found = categorise(typed, keep_apart=classes)
    table.refuse(found.codes == MISSING, f"the {name} is empty. Fill it in, or delete the row.")
    codes = found.codes_among(classes)
    if (unknown := codes == MISSING).any():
        value = typed[int(unknown.argmax())]
        table.refuse(
            unknown,
            f'the {name} "{value}" is not one of the classes {some_of(classes, 12)}. Mend it, or add its '
            "column.",
        )
    return codes


def _ids(table: Table) -> pl.Series | None:
    name = table.find("id") or table.find("path")
    if name is None:
        return None
    ids = table.filled_text(name)
    repeated = ~ids.is_first_distinct().to_numpy()
    if repeated.any():
        value = ids[int(repeated.argmax())]
        first = table.row_numbers[int((ids == value).to_numpy().argmax())]
        table.refuse(repeated, f'the {name} "{value}" repeats row {first}. Give each image one row.')
    return ids


def _groups(table: Table, options: TableOptions) -> tuple[Ints, Ints]:
    """Each row's group, and the rows that the stated groups leave out."""
    codes = [group_codes(names) for names in stated_groups(table, options)]
    if not codes:
        return np.arange(len(table)), np.empty(0, np.int64)
    return components(len(table), map(links_within, codes)), np.flatnonzero(np.max(codes, axis=0) == MISSING)


def _with_outputs(rows: LabelledPredictions, table: Table) -> LabelledPredictions:
    kind, columns = _class_columns(table)
    if kind == "score":
        return replace(rows, score=table.numbers("score"))
    if table.find("predicted"):
        rows = replace(rows, choice=_codes(table, "predicted", rows.classes))
        if table.find("action"):
            actions = table.text("action").str.to_lowercase()
            if actions.is_in(["auto", "review"]).fill_null(False).all():
                rows = replace(rows, review=(actions == "review").to_numpy())
    if kind == "predicted":
        return replace(rows, confidence=_shares(table, "confidence") if table.find("confidence") else None)
    places = positions(columns, rows.classes)
    complete = sorted(places) == list(range(len(rows.classes)))
    if MISSING in places or not (complete or (len(columns), len(rows.classes)) == (1, 2)):
        raise FieldsightError(
            f"{table.name} has {kind} columns for {some_of(columns, 12)}, but the classes are "
            f"{some_of(rows.classes, 12)}. Give one column for each class."
        )
    # Column order, since every later pass either reads one class or reduces over all of them.
    values = np.zeros((len(table), len(rows.classes)), order="F")
    for place, name in zip(places, columns.values(), strict=True):
        values[:, place] = (
            _shares(table, name) if kind == "prob" else table.numbers(name, allow_minus_infinity=True)
        )
    if kind == "logit":
        table.refuse(
            np.isneginf(values.max(axis=1)), "every logit is minus infinity. Mend or delete the row."
        )
        return replace(rows, logits=values)
    if not complete:
        values[:, 1 - places[0]] = 1 - values[:, places[0]]
    _check_sums(table, values)
    return replace(rows, probabilities=values)


def _shares(table: Table, name: str) -> Floats:
    values = table.numbers(name)
    outside = (values < -1e-9) | (values > 1 + 1e-6)
    if outside.any():
        problem = f"{name} is {values[outside.argmax()]:g}, outside 0 to 1."
        table.refuse(outside, f"{problem} Name logits logit.CLASS, and write percentages with a % sign.")
    return np.clip(values, 0, 1)


def _check_sums(table: Table, probabilities: Floats) -> None:
    """Allow each probability to be off by half of its last decimal place."""
    sums = probabilities.sum(axis=1)
    bad = np.abs(sums - 1) > SUM_TOLERANCE
    for decimals in (1, 2, 3, 4):
        if bad.any() and all(
            np.allclose(np.round(p, decimals), p, rtol=0, atol=1e-7) for p in probabilities.T
        ):
            tolerance = min(probabilities.shape[1] * 0.5 * 10.0**-decimals, MAX_ROUNDING)
            bad &= np.abs(sums - 1) > tolerance + 1e-9
            break
    if bad.any():
        total = sums[bad.argmax()]
        table.refuse(bad, f"the probabilities sum to {total:.3g}, not 1. Is a class's column missing?")


def _one_against_rest(rows: LabelledPredictions) -> LabelledPredictions:
    """One score can only tell its class from all the others."""
    assert rows.positive is not None
    name = rows.classes[rows.positive]
    truth = (rows.truth == rows.positive).astype(np.int64)
    normal = 1 if rows.normal == rows.positive else 0
    return replace(rows, classes=(f"not {name}", name), truth=truth, positive=1, normal=normal)
