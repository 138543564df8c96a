"""Commands for any model's predictions."""

from typing import Annotated

import typer
from typer import Argument, Context, Option

from fieldsight.cli import options as o
from fieldsight.cli.declaring import GOALS, GROUPS, JUDGING, command
from fieldsight.cli.options import RESAMPLES
from fieldsight.cli.running import run

app = typer.Typer()


@command(app, GROUPS, JUDGING, GOALS)
def evaluate(
    context: Context,
    table: Annotated[str, Argument(help="label, and prob.CLASS, logit.CLASS, predicted or score.")],
    validation: Annotated[
        str | None, Option(help="Fit temperature and thresholds on this table.", metavar="TABLE")
    ] = None,
    positive: o.Positive = None,
    report: o.Report = None,
    root: o.Root = None,
    column: o.Column = None,
    resamples: o.Resamples = RESAMPLES,
) -> None:
    """Judge any model's predictions, from a table."""
    run(context)


@command(app, GROUPS)
def compare(
    context: Context,
    a: Annotated[str, Argument(help="A table of predictions, or a model.")],
    b: Annotated[str, Argument(help="Another of the same kind.")],
    split: Annotated[
        str, Option(help="Where models meet: validation, or test or field as a look.", metavar="SIDE")
    ] = "validation",
    positive: o.Positive = None,
    normal: o.Normal = None,
    column: o.Column = None,
    resamples: o.Resamples = RESAMPLES,
) -> None:
    """Say whether B is better than A on the same images."""
    run(context)
