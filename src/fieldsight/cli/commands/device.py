"""Commands for fitting a model to a device."""

from typing import Annotated

import typer
from typer import Argument, Context, Option

from fieldsight.cli import options as o
from fieldsight.cli.declaring import DATA, GOALS, JUDGING, command
from fieldsight.cli.running import run

app = typer.Typer()


@command(app)
def profile(
    context: Context,
    name: Annotated[
        str | None, Argument(help="A timm name or an ONNX file. By default the project's model.")
    ] = None,
    model: o.Model = None,
    size: Annotated[int | None, Option(help="The input's side, where it is open.", metavar="N")] = None,
    device_gmacs: Annotated[
        float | None, Option(help="Estimate the time on a device with this peak, in GMAC/s.", metavar="G")
    ] = None,
    utilization: Annotated[
        float | None, Option(help="The share of that peak that it reaches. By default 0.3.", metavar="U")
    ] = None,
    runtime: Annotated[
        list[str] | None,
        Option(help="onnxruntime, openvino or litert. By default all that are installed.", metavar="NAME"),
    ] = None,
    precision: Annotated[str | None, Option(help="fp32 or int8. By default both.", metavar="NAME")] = None,
    threads: Annotated[
        list[int] | None, Option(help="By default one, and all up to four.", metavar="N")
    ] = None,
    seconds: Annotated[
        float | None, Option(help="For each timing. By default 0.5; with 0 it only counts.", metavar="S")
    ] = None,
    image: Annotated[
        str | None, Option(help="Time decoding and preprocessing on this.", metavar="FILE")
    ] = None,
    layers: Annotated[bool, Option("--layers", help="List every layer, not only the costliest.")] = False,
) -> None:
    """Count a network's work, and time it on this machine."""
    run(context, "layers")


@command(app, DATA, JUDGING, GOALS)
def search(
    context: Context,
    data: o.Data = None,
    latency: Annotated[
        float | None, Option(help="The budget for one image. By default 33.", metavar="MS")
    ] = None,
    time: Annotated[
        float | None, Option(help="For the whole command. By default 180.", metavar="SECONDS")
    ] = None,
    timings: Annotated[
        list[str] | None,
        Option(help="What profile --json wrote on the device that the budget is for.", metavar="FILE"),
    ] = None,
    backbone: Annotated[str | None, Option(help="Try only this timm network.", metavar="NAME")] = None,
    precision: Annotated[str, Option(help="auto, fp32 or int8.", metavar="NAME")] = "auto",
    prune: Annotated[
        float | None, Option(help="Remove this share of channels from all.", metavar="FRACTION")
    ] = None,
    imbalance: Annotated[str, Option(help="As for fit.", metavar="REMEDY")] = "auto",
    roi: Annotated[str | None, Option(help="Use only this region of each image.", metavar="X,Y,W,H")] = None,
) -> None:
    """Find and save the best classifier within a latency budget."""
    run(context)


@command(app)
def export(
    context: Context,
    to: Annotated[str, Option(help="onnx, openvino, litert, coreml or tensorrt.", metavar="TARGET")] = "onnx",
    output: Annotated[
        str | None,
        Option("--output", "-o", help="The bundle's folder. By default MODEL-TARGET.", metavar="DIR"),
    ] = None,
    images: Annotated[
        str | None, Option(help="Check it on these images, in place of validation.", metavar="DIR")
    ] = None,
    model: o.Model = None,
) -> None:
    """Write a model for another runtime, and check that it decides the same."""
    run(context)
