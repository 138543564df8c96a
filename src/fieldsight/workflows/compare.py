from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from fieldsight.cluster import spreading
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.comparison import Comparison, compare_rows
from fieldsight.evaluation.judge import Judging, as_given
from fieldsight.names import Names, names
from fieldsight.paths import StrPath
from fieldsight.predictions.from_table import TableOptions, open_predictions, parse_predictions
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.stats.resampling import DEFAULT_RESAMPLES
from fieldsight.tables.formats import KINDS
from fieldsight.tables.read import TableSource


@spreading
def compare(
    a: TableSource,
    b: TableSource,
    *,
    project: StrPath = DEFAULT_PROJECT,
    split: str = "validation",
    group: Names = None,
    group_pattern: str | None = None,
    positive: str | None = None,
    normal: str | None = None,
    column: Mapping[str, str] | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    ray: str | None = None,
) -> Comparison:
    """B minus A on the same images, for two tables matched by id or for two models.

    Models meet on validation. `split="test"` opens the sealed split, and counts as a look.
    """
    judging = Judging(resamples, seed)
    options = TableOptions(column, names(group), group_pattern, (), positive, normal)
    if _is_table(a) != _is_table(b):
        raise FieldsightError("compare takes two tables or two models, not one of each.")
    if _is_table(a):
        return _compare_tables(a, b, options, judging)
    if options != TableOptions():
        raise FieldsightError(
            "--group, --positive, --normal and --column describe tables. Models use their project's."
        )
    from fieldsight.workflows.compare_models import compare_models

    return compare_models(project, a, b, split, judging)


def _is_table(source: TableSource) -> bool:
    return (
        not isinstance(source, str | PathLike)
        or Path(source).suffix.lower() in KINDS
        or Path(source).is_file()
    )


def _compare_tables(a: TableSource, b: TableSource, options: TableOptions, judging: Judging) -> Comparison:
    tables = [open_predictions(source, options) for source in (a, b)]
    (first, second), findings = parse_predictions(tables, options)
    if first.ids is not None and second.ids is not None:
        for table, own, other, name in (
            (tables[0], first.ids, second.ids, "B"),
            (tables[1], second.ids, first.ids, "A"),
        ):
            table.refuse(
                ~own.is_in(other.implode()).to_numpy(),
                f"this id is not in {name}. Give both tables the same images.",
            )
        order = first.ids.replace_strict(second.ids, pl.Series(np.arange(len(second)))).to_numpy()
    elif len(first) == len(second):
        order = np.arange(len(first))
    else:
        raise FieldsightError(
            f"A has {len(first):,} rows and B has {len(second):,}. Give both an id column, or the same rows."
        )
    second = second.take(order)
    tables[0].refuse(
        first.truth != second.truth,
        "B gives this image another label. Both need the same labels, and ids to match rows by.",
    )
    comparison = compare_rows((tables[0].name, tables[1].name), as_given(first), as_given(second), judging)
    return replace(comparison, findings=findings)
