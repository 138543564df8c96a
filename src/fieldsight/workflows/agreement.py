from collections.abc import Mapping

from fieldsight.auditing.raters import ITEM_COLUMNS, RATER_COLUMNS, Agreement, measure_agreement, read_votes
from fieldsight.evaluation.judge import Judging
from fieldsight.names import Names, names
from fieldsight.stats.resampling import DEFAULT_RESAMPLES
from fieldsight.tables.read import TableSource, read_table


def agreement(
    table: TableSource,
    *,
    raters: Names = None,
    group: Names = None,
    column: Mapping[str, str] | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
) -> Agreement:
    """How far raters agree beyond chance.

    The table has a column for each rater, or `id`, `rater` and `label`.
    """
    judging = Judging(resamples, seed)
    named = [name.strip() for entry in names(raters) for name in entry.split(",")]
    read = read_table(table, expected=(*named, *ITEM_COLUMNS, *RATER_COLUMNS), column=column)
    return measure_agreement(read_votes(read, named, names(group)), judging.resamples, judging.seed)
