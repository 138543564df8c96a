"""Commands for a model in the field."""

from typing import Annotated

import typer
from typer import Argument, Context, Option

from fieldsight.cli import options as o
from fieldsight.cli.declaring import command
from fieldsight.cli.running import arguments_for, guarded, run

app = typer.Typer()

Sample = Annotated[
    float | None, Option(help="Keep this share of all images, at random. By default 0.02.", metavar="SHARE")
]
DiskCap = Annotated[float | None, Option(help="The space for kept pictures. By default 2000.", metavar="MB")]


@command(app)
def predict(
    context: Context,
    paths: Annotated[list[str], Argument(help="Image files, or folders to search.", metavar="PATH...")],
    output: o.Output = None,
    heatmaps: Annotated[
        str | None, Option(help="Write a heat map of each image here.", metavar="DIR")
    ] = None,
    follow: Annotated[bool, Option("--follow", help="Go on with files that appear in the folders.")] = False,
    until_idle: Annotated[
        float | None, Option(help="Stop following after this long with nothing new.", metavar="SECONDS")
    ] = None,
    log: Annotated[bool, Option("--log", help="Log the decisions, for review and monitor.")] = False,
    metadata: Annotated[
        list[str] | None, Option(help="Log this with each image, as in camera=left.", metavar="NAME=VALUE")
    ] = None,
    sample: Sample = None,
    disk_cap: DiskCap = None,
    model: o.Model = None,
    max_megapixels: o.MaxMegapixels = None,
) -> None:
    """Write one decision for each image, by default as CSV."""
    from fieldsight.cli.streaming import stream_decisions

    with guarded():
        given = o.api_values(context.params)
        stream_decisions(as_json=given.pop("json"), **given)


@command(app)
def serve(
    context: Context,
    host: Annotated[
        str, Option(help="Any address but this machine's own needs a token.", metavar="ADDRESS")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.", metavar="N")] = 8000,
    token: Annotated[
        str | None, Option(help="Ask every client for this. By default $FIELDSIGHT_TOKEN.", metavar="TEXT")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(help="A further name that clients may use for this machine.", metavar="NAME")
    ] = None,
    sample: Sample = None,
    second_opinions: Annotated[
        float | None, Option(help="Ask two reviewers about this share. By default 0.1.", metavar="SHARE")
    ] = None,
    disk_cap: DiskCap = None,
    queue: Annotated[int | None, Option(help="Images that may wait. By default 256.", metavar="N")] = None,
    max_upload: Annotated[
        float | None, Option(help="Refuse larger bodies. By default 64.", metavar="MB")
    ] = None,
    upload_timeout: Annotated[
        float | None, Option(help="Drop slower uploads. By default 30.", metavar="SECONDS")
    ] = None,
    max_megapixels: o.MaxMegapixels = None,
    model: o.Model = None,
) -> None:
    """Answer over HTTP, log each decision, and show the review and monitor pages."""
    import fieldsight
    from fieldsight.cli.views.field import announce_server

    with guarded():
        given = arguments_for(fieldsight.serve, context)
        fieldsight.serve(**given, started=lambda server: announce_server(server, context.params))


@command(app)
def monitor(
    context: Context,
    paths: Annotated[
        list[str] | None,
        Argument(help="Images to check. By default the logged decisions.", metavar="[PATH...]"),
    ] = None,
    window: Annotated[
        int | None, Option(help="Test the latest N decisions. By default 30, 100, 300 and 1000.", metavar="N")
    ] = None,
    report: o.Report = None,
    model: o.Model = None,
    max_megapixels: o.MaxMegapixels = None,
) -> None:
    """Check for drift, and whether the promise still holds."""
    run(context)


@command(app)
def promote(
    context: Context,
    model: Annotated[str, Argument(help="A model's id.", metavar="ID")],
) -> None:
    """Make predict and serve use this model. An older one rolls back."""
    run(context)


@command(app)
def status(context: Context) -> None:
    """Show the project's data, models, looks and reviews."""
    run(context)
