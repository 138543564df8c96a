"""A MkDocs hook that fills the command reference from the command's own help."""

from typing import Any

import typer

from fieldsight.cli.commands import app


def on_page_markdown(markdown: str, page: Any, **_: object) -> str:
    if page.file.src_uri != "commands.md":
        return markdown
    for name, command in typer.main.get_group(app).commands.items():
        context = typer.Context(command, info_name=f"fieldsight {name}", terminal_width=100)
        markdown += f"\n## {name}\n\n```text\n{command.get_help(context)}\n```\n"
    return markdown
