"""The commands and their options. Each parameter has the name of the Python function's."""

from typing import Annotated

import typer
from typer import Option

from fieldsight.cli.commands import data, device, field, judging, models, robustness

app = typer.Typer(
    help="Turn a folder of images into a vision model that can be trusted in the field.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # plain help needs no import of Rich
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for topic in (models, field, judging, data, robustness, device):
    app.add_typer(topic.app)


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
