"""Results on the terminal: the answer first, one screen, and the next command last."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fieldsight.cli.options import PROJECT
from fieldsight.cli.running import plain
from fieldsight.findings import Finding, counted

if TYPE_CHECKING:
    from fieldsight.dataset.dataset import PartSize

ROWS = 10


class View:
    """Under --json, standard output is taken, so the same text goes to standard error."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.parameters = parameters
        self.console = Console(
            stderr=parameters["json"], highlight=False, width=None if sys.stdout.isatty() else 160
        )

    def say(self, text: str = "", style: str = "") -> None:
        self.console.print(Text(plain(text), style), soft_wrap=True)

    def table(self, header: Sequence[str], rows: Sequence[Iterable[object]], limit: int = ROWS) -> None:
        if not rows:
            return
        table = Table(*header, box=None, pad_edge=False, header_style="dim")
        for row in rows[:limit]:
            table.add_row(*(Text(plain(str(cell)), overflow="fold") for cell in row))
        self.say()
        self.console.print(table)
        if len(rows) > limit:
            self.say(f"and {len(rows) - limit:,} more", "dim")

    def findings(self, findings: Sequence[Finding]) -> None:
        if findings:
            self.say()
        for finding in findings[: 2 * ROWS]:
            self.say(f"! {finding.message}", "yellow")
        if len(findings) > 2 * ROWS:
            self.say(f"and {len(findings) - 2 * ROWS:,} more findings, which --json lists", "dim")

    def end(self, command: str | None, report: str | None = None) -> None:
        self.say()
        if report:
            self.say(f"Report: {report}")
        project = self.parameters["project"]
        if command:
            elsewhere = f" --project {shlex.quote(project)}" if project not in (None, PROJECT) else ""
            self.say(f"Next: fieldsight {command}{elsewhere}", "bold")


def sizes(splits: Mapping[str, PartSize]) -> str:
    return ", ".join(
        f"{side} {size.images:,} ({counted(size.groups, 'group')})" for side, size in splits.items()
    )
