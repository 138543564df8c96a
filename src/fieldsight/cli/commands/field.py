"""Commands for a model in the field."""

from typing import Annotated

import typer
from typer import Argument, Context

from fieldsight.cli import options as o
from fieldsight.cli.options import PROJECT
from fieldsight.cli.running import guarded, run

app = typer.Typer()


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
