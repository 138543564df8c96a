"""Commands for stressing a model."""

from typing import Annotated

import typer
from typer import Context, Option

from fieldsight.cli import options as o
from fieldsight.cli.declaring import command
from fieldsight.cli.options import RESAMPLES
from fieldsight.cli.running import run

app = typer.Typer()


@command(app)
def stress(
    context: Context,
    model: o.Model = None,
    hold_out: Annotated[
        list[str] | None,
        Option(help="Refit without each value of this column, and score on it.", metavar="COL"),
    ] = None,
    corruption: Annotated[
        list[str] | None, Option(help="Only this one, such as motion_blur. By default all.", metavar="NAME")
    ] = None,
    severity: Annotated[list[int] | None, Option(help="Only this one, from 1 to 5.", metavar="N")] = None,
    images: Annotated[
        int | None, Option(help="The size of the sample. By default 100, or 40 for a detector.", metavar="N")
    ] = None,
    all: Annotated[bool, Option("--all", help="Use every validation image.")] = False,
    size: Annotated[
        int | None, Option(help="Corrupt at this longer side. By default the model's input.", metavar="PX")
    ] = None,
    report: o.Report = None,
    resamples: o.Resamples = RESAMPLES,
) -> None:
    """Find where a model breaks: under blur, noise and weather, or at a new site."""
    run(context)
