"""Commands for the data."""

from typing import Annotated

import typer
from typer import Argument, Context, Option

from fieldsight.cli import options as o
from fieldsight.cli.options import PROJECT, RESAMPLES
from fieldsight.cli.running import run

app = typer.Typer()


@app.command()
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
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    infer_groups: o.InferGroups = None,
    root: o.Root = None,
    column: o.Column = None,
    max_megapixels: o.MaxMegapixels = None,
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Find duplicates, unfit images, shortcuts and doubtful labels."""
    run(context)


@app.command()
def split(
    context: Context,
    data: o.Data = None,
    output: o.Output = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    infer_groups: o.InferGroups = None,
    root: o.Root = None,
    column: o.Column = None,
    max_megapixels: o.MaxMegapixels = None,
    project: Annotated[str | None, Option(help="Store the split in this project.", metavar="DIR")] = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Write each image's group and side, by default as CSV."""
    run(context)


@app.command()
def add(
    context: Context,
    data: Annotated[str, Argument(help="A folder or table of new labelled images.")],
    fresh_test: Annotated[
        bool, Option("--fresh-test", help="Seal them as the test set, and retire the old one.")
    ] = False,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    root: o.Root = None,
    column: o.Column = None,
    max_megapixels: o.MaxMegapixels = None,
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Bring new images into the project. No earlier image moves."""
    run(context)


@app.command()
def relabel(
    context: Context,
    table: Annotated[str, Argument(help="path or id, and label.")],
    new_classes: Annotated[
        bool, Option("--new-classes", help="Accept labels that the project does not have yet.")
    ] = False,
    column: o.Column = None,
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Correct labels in the project, and keep their history."""
    run(context)


@app.command()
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
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Measure how far raters agree beyond chance."""
    run(context)


@app.command()
def datasheet(context: Context, project: o.Project = PROJECT, seed: o.Seed = 0, json: o.Json = False) -> None:
    """Write the data's facts, open questions and labelling guide."""
    run(context)
