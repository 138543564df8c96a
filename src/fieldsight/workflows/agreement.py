from collections.abc import Mapping
from pathlib import Path

from fieldsight.auditing.raters import ITEM_COLUMNS, RATER_COLUMNS, Agreement, measure_agreement, read_votes
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging
from fieldsight.names import Names, names
from fieldsight.paths import StrPath
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.reviews import Reviews
from fieldsight.stats.resampling import DEFAULT_RESAMPLES
from fieldsight.tables.read import TableSource, read_table


def agreement(
    table: TableSource | None = None,
    *,
    project: StrPath = DEFAULT_PROJECT,
    raters: Names = None,
    group: Names = None,
    column: Mapping[str, str] | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
) -> Agreement:
    """How far raters agree beyond chance.

    The table has a column for each rater, or `id`, `rater` and `label`. With no table, it takes the labels
    from the project's review page.
    """
    judging = Judging(resamples, seed)
    named = [name.strip() for entry in names(raters) for name in entry.split(",")]
    read = read_table(
        _review_votes(project) if table is None else table,
        expected=(*named, *ITEM_COLUMNS, *RATER_COLUMNS),
        column=column,
    )
    return measure_agreement(read_votes(read, named, names(group)), judging.resamples, judging.seed)


def _review_votes(project: StrPath) -> dict[str, list[str]]:
    votes = Reviews(Path(project)).votes()
    if len({picture for picture, _, _ in votes}) == len(votes):
        raise FieldsightError(
            f"No picture in {project} has been labelled by two reviewers. Give a TABLE, or let a second "
            "person open the review page."
        )
    return {name: [vote[place] for vote in votes] for place, name in enumerate(("id", "rater", "label"))}
