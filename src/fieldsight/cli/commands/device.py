"""Commands for fitting a model to a device."""

import typer

app = typer.Typer()
