"""Commands for fitting and testing a model."""

from typing import Annotated

import typer
from typer import Argument, Context, Option

from fieldsight.cli import options as o
from fieldsight.cli.declaring import DATA, GOALS, JUDGING, command
from fieldsight.cli.options import RESAMPLES
from fieldsight.cli.running import run

app = typer.Typer()


@command(app, DATA, JUDGING, GOALS)
def fit(
    context: Context,
    data: o.Data = None,
    roi: Annotated[str | None, Option(help="Use only this region of each image.", metavar="X,Y,W,H")] = None,
    method: Annotated[
        str | None, Option(help="classifier, patchcore or autoencoder.", metavar="NAME")
    ] = None,
    backbone: Annotated[str | None, Option(help="A pretrained timm network.", metavar="NAME")] = None,
    imbalance: Annotated[
        str, Option(help="auto, none, weights, oversample or focal.", metavar="REMEDY")
    ] = "auto",
    latency: Annotated[
        float | None, Option(help="The budget for one image. By default 33.", metavar="MS")
    ] = None,
    precision: Annotated[str, Option(help="auto, fp32 or int8.", metavar="NAME")] = "auto",
    prune: Annotated[float | None, Option(help="Remove this share of channels.", metavar="FRACTION")] = None,
    robust: Annotated[bool, Option("--robust", help="Train with blur, noise and colour changes.")] = False,
    time: Annotated[
        float | None, Option(help="Spend this long on a better classifier.", metavar="SECONDS")
    ] = None,
    distil: Annotated[
        str | None, Option(help="Learn from a timm network or a model.", metavar="TEACHER")
    ] = None,
    unlabelled: Annotated[str | None, Option(help="Further images for --distil.", metavar="DIR")] = None,
    paste: Annotated[
        bool, Option("--paste", help="Also train on masked defects, pasted on good images.")
    ] = False,
    synthetic: Annotated[
        str | None, Option(help="Rendered images, which join train only.", metavar="DATA")
    ] = None,
    trust_good: Annotated[
        bool, Option("--trust-good", help="Let a detector learn even the oddest good images.")
    ] = False,
) -> None:
    """Split the data by group, fit a model and calibrate it."""
    run(context)


@command(app, DATA, JUDGING)
def test(
    context: Context,
    data: Annotated[str | None, Argument(help="A fresh labelled set, in place of the sealed split.")] = None,
    model: o.Model = None,
    report: o.Report = None,
    resamples: o.Resamples = RESAMPLES,
) -> None:
    """Judge a model on the sealed split. Each look is counted."""
    run(context)


@command(app, DATA, JUDGING, GOALS)
def recalibrate(
    context: Context,
    data: Annotated[str | None, Argument(help="New labelled images, in place of validation.")] = None,
    model: o.Model = None,
) -> None:
    """Refit a model's temperature and thresholds, without training."""
    run(context)
