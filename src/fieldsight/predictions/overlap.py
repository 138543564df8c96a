"""No threshold may be chosen on the rows that judge it."""

import numpy as np
import polars as pl

from fieldsight.errors import FieldsightError
from fieldsight.predictions.from_table import TableOptions, stated_groups
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.tables.categories import MISSING
from fieldsight.tables.grouping import group_codes
from fieldsight.tables.table import Table

ADVICE = "Validation rows must not also be test rows: remove them from one table."


def refuse_overlap(
    tables: tuple[Table, Table], rows: tuple[LabelledPredictions, LabelledPredictions], options: TableOptions
) -> None:
    """Raise if the validation table, the second, shares an id, a group or copied rows with the first."""
    test, validation = tables
    if len({(part.score is None, part.logits is None and part.probabilities is None) for part in rows}) > 1:
        raise FieldsightError(
            f"{test.name} and its validation table hold different kinds of output. Give both the same "
            "columns."
        )
    test_ids, validation_ids = rows[0].ids, rows[1].ids
    if test_ids is not None and validation_ids is not None:
        shared = validation_ids.is_in(test_ids.implode()).to_numpy()
        validation.refuse(
            shared, f"this id is also in {test.name}. {ADVICE} If they are other images, give them other ids."
        )
    for ours, theirs in zip(stated_groups(test, options), stated_groups(validation, options), strict=True):
        codes = group_codes(pl.concat([ours.cast(pl.String), theirs.cast(pl.String)]))
        in_test, in_validation = codes[: len(test)], codes[len(test) :]
        shared = np.isin(in_validation, in_test) & (in_validation != MISSING)
        validation.refuse(shared, f"its {theirs.name} is also in {test.name}. Keep each group in one table.")
    if (test_ids is None or validation_ids is None) and _rows_copied(*rows):
        raise FieldsightError(f"The validation table repeats rows of {test.name}, value for value. {ADVICE}")


def _rows_copied(test: LabelledPredictions, validation: LabelledPredictions) -> bool:
    """Whether equal rows are far more common between the tables than within them."""
    ours, theirs = (_fingerprints(rows).value_counts(name="count") for rows in (test, validation))
    both = ours.join(theirs, on="row")
    between = float((both["count"].cast(pl.Float64) * both["count_right"]).sum())
    counts = pl.concat([ours["count"], theirs["count"]]).cast(pl.Float64)
    within = float((counts * (counts - 1) / 2).sum())
    pairs_within = sum(len(rows) * (len(rows) - 1) / 2 for rows in (test, validation))
    by_chance = (within + 1) / (pairs_within + 1) * len(test) * len(validation)
    return between > 4 * by_chance + 4


def _fingerprints(rows: LabelledPredictions) -> pl.Series:
    matrix = rows.logits if rows.logits is not None else rows.probabilities
    outputs = (
        [rows.score, rows.choice, rows.confidence] if matrix is None else [matrix.max(axis=1), matrix[:, 0]]
    )
    columns = [rows.truth, *(values for values in outputs if values is not None)]
    return pl.DataFrame({str(place): values for place, values in enumerate(columns)}).hash_rows().alias("row")
