"""Commands for any model's predictions."""

from typing import Annotated

import typer
from typer import Argument, Context, Option

from fieldsight.cli import options as o
from fieldsight.cli.options import PROJECT, RESAMPLES
from fieldsight.cli.running import run

app = typer.Typer()


@app.command()
def evaluate(
    context: Context,
    table: Annotated[str, Argument(help="label, and prob.CLASS, logit.CLASS, predicted or score.")],
    validation: Annotated[
        str | None, Option(help="Fit temperature and thresholds on this table.", metavar="TABLE")
    ] = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    slice: o.Slice = None,
    positive: o.Positive = None,
    normal: o.Normal = None,
    recall: o.Recall = None,
    catch: o.Catch = None,
    false_alarms: o.FalseAlarms = None,
    cost: o.Cost = None,
    review: o.Review = None,
    auto_accuracy: o.AutoAccuracy = None,
    prevalence: o.Prevalence = None,
    report: o.Report = None,
    root: o.Root = None,
    column: o.Column = None,
    resamples: o.Resamples = RESAMPLES,
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Judge any model's predictions, from a table."""
    run(context, "project")


@app.command()
def compare(
    context: Context,
    a: Annotated[str, Argument(help="A table of predictions, or a model.")],
    b: Annotated[str, Argument(help="Another of the same kind.")],
    split: Annotated[
        str, Option(help="Where models meet: validation, or test or field as a look.", metavar="SIDE")
    ] = "validation",
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    positive: o.Positive = None,
    normal: o.Normal = None,
    column: o.Column = None,
    resamples: o.Resamples = RESAMPLES,
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Say whether B is better than A on the same images."""
    run(context)
