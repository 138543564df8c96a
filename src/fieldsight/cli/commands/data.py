"""Commands for the data."""

from typing import Annotated

import typer
from typer import Argument, Context, Option

from fieldsight.cli import options as o
from fieldsight.cli.declaring import DATA, GROUPS, READING, command
from fieldsight.cli.options import RESAMPLES
from fieldsight.cli.running import run

app = typer.Typer()


@command(app, DATA)
def audit(
    context: Context,
    data: o.Data = None,
    quick: Annotated[bool, Option("--quick", help="Run no neural network.")] = False,
    predictions: Annotated[
        str | None, Option(help="Rank labels from these out-of-sample probabilities.", metavar="TABLE")
    ] = None,
    sample: Annotated[
        int | None, Option(help="Draw images for a person to check, into -o.", metavar="N")
    ] = None,
    output: o.Output = None,
    answers: Annotated[
        str | None, Option(help="Estimate the share of wrong labels from a checked sample.", metavar="TABLE")
    ] = None,
    report: o.Report = None,
) -> None:
    """Find duplicates, unfit images, shortcuts and doubtful labels."""
    run(context)


@command(app, DATA)
def split(
    context: Context,
    data: o.Data = None,
    output: o.Output = None,
    project: Annotated[str | None, Option(help="Store the split in this project.", metavar="DIR")] = None,
) -> None:
    """Write each image's group and side, by default as CSV."""
    run(context)


@command(app, GROUPS, READING)
def add(
    context: Context,
    data: Annotated[str, Argument(help="A folder or table of new labelled images.")],
    fresh_test: Annotated[
        bool, Option("--fresh-test", help="Seal them as the test set, and retire the old one.")
    ] = False,
) -> None:
    """Bring new images into the project. No earlier image moves."""
    run(context)


@command(app)
def relabel(
    context: Context,
    table: Annotated[str, Argument(help="path or id, and label.")],
    new_classes: Annotated[
        bool, Option("--new-classes", help="Accept labels that the project does not have yet.")
    ] = False,
    column: o.Column = None,
) -> None:
    """Correct labels in the project, and keep their history."""
    run(context)


@command(app)
def agreement(
    context: Context,
    table: Annotated[
        str | None,
        Argument(help="A column for each rater, or id, rater and label. By default the project's reviews."),
    ] = None,
    raters: Annotated[str | None, Option(help="The raters to compare.", metavar="A,B,C")] = None,
    group: o.Group = None,
    column: o.Column = None,
    resamples: o.Resamples = RESAMPLES,
) -> None:
    """Measure how far raters agree beyond chance."""
    run(context)


@command(app)
def datasheet(context: Context) -> None:
    """Write the data's facts, open questions and labelling guide."""
    run(context)
