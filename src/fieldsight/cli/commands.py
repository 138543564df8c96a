"""The commands and their options. Each parameter has the name of the Python function's."""

from typing import Annotated

import typer
from typer import Argument, Context, Option

from fieldsight.cli import options as o
from fieldsight.cli.options import PROJECT, RESAMPLES
from fieldsight.cli.running import guarded, run

app = typer.Typer(
    help="Turn a folder of images into a vision model that can be trusted in the field.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # plain help needs no import of Rich
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fieldsight {version('fieldsight')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    context: Context,
    data: o.Data = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    infer_groups: o.InferGroups = None,
    normal: o.Normal = None,
    slice: o.Slice = None,
    roi: Annotated[str | None, Option(help="Use only this region of each image.", metavar="X,Y,W,H")] = None,
    method: Annotated[str | None, Option(help="classifier.", metavar="NAME")] = None,
    backbone: Annotated[str | None, Option(help="A pretrained timm network.", metavar="NAME")] = None,
    imbalance: Annotated[str, Option(help="auto, none or weights.", metavar="REMEDY")] = "auto",
    recall: o.Recall = None,
    catch: o.Catch = None,
    false_alarms: o.FalseAlarms = None,
    cost: o.Cost = None,
    review: o.Review = None,
    auto_accuracy: o.AutoAccuracy = None,
    prevalence: o.Prevalence = None,
    root: o.Root = None,
    column: o.Column = None,
    max_megapixels: o.MaxMegapixels = None,
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Split the data by group, fit a model and calibrate it."""
    run(context)


@app.command()
def test(
    context: Context,
    data: Annotated[str | None, Argument(help="A fresh labelled set, in place of the sealed split.")] = None,
    model: o.Model = None,
    slice: o.Slice = None,
    prevalence: o.Prevalence = None,
    report: o.Report = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    infer_groups: o.InferGroups = None,
    root: o.Root = None,
    column: o.Column = None,
    max_megapixels: o.MaxMegapixels = None,
    resamples: o.Resamples = RESAMPLES,
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Judge a model on the sealed split. Each look is counted."""
    run(context)


@app.command()
def predict(
    paths: Annotated[list[str], Argument(help="Image files, or folders to search.", metavar="PATH...")],
    output: o.Output = None,
    model: o.Model = None,
    max_megapixels: o.MaxMegapixels = None,
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Write one decision for each image, by default as CSV."""
    from fieldsight.cli.streaming import stream_decisions

    with guarded():
        stream_decisions(paths, project, model, output, max_megapixels, as_json=json)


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
        str, Option(help="Where models meet: validation, or test as a look.", metavar="SIDE")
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


@app.command()
def recalibrate(
    context: Context,
    data: Annotated[str | None, Argument(help="New labelled images, in place of validation.")] = None,
    model: o.Model = None,
    recall: o.Recall = None,
    catch: o.Catch = None,
    false_alarms: o.FalseAlarms = None,
    cost: o.Cost = None,
    review: o.Review = None,
    auto_accuracy: o.AutoAccuracy = None,
    prevalence: o.Prevalence = None,
    normal: o.Normal = None,
    slice: o.Slice = None,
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
    """Refit a model's temperature and thresholds, without training."""
    run(context)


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
    table: Annotated[str, Argument(help="A column for each rater, or id, rater and label.")],
    raters: Annotated[str | None, Option(help="The raters to compare.", metavar="A,B,C")] = None,
    group: o.Group = None,
    column: o.Column = None,
    resamples: o.Resamples = RESAMPLES,
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Measure how far raters agree beyond chance."""
    run(context, "project")


@app.command()
def datasheet(context: Context, project: o.Project = PROJECT, seed: o.Seed = 0, json: o.Json = False) -> None:
    """Write the data's facts, open questions and labelling guide."""
    run(context)


@app.command()
def promote(
    context: Context,
    model: Annotated[str, Argument(help="A model's id.", metavar="ID")],
    project: o.Project = PROJECT,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Make predict use this model. An older one rolls back."""
    run(context, "seed")


@app.command()
def status(context: Context, project: o.Project = PROJECT, seed: o.Seed = 0, json: o.Json = False) -> None:
    """Show the project's data, models and looks."""
    run(context, "seed")
