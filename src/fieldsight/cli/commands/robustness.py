"""Commands for stressing a model."""

import typer

app = typer.Typer()
