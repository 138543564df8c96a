"""Declaring a command: its own options, and by name those that it shares with others."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Any

from typer import Typer

from fieldsight.cli import options as o

EVERY = {
    "project": (o.Project, o.PROJECT),
    "seed": (o.Seed, 0),
    "ray": (o.Ray, None),
    "json": (o.Json, False),
}
GROUPS = {"group": o.Group, "group_pattern": o.GroupPattern}
READING = {"root": o.Root, "column": o.Column, "max_megapixels": o.MaxMegapixels}
DATA = {**GROUPS, "infer_groups": o.InferGroups, **READING}
JUDGING = {"slice": o.Slice, "prevalence": o.Prevalence}
GOALS = {
    "normal": o.Normal,
    "recall": o.Recall,
    "catch": o.Catch,
    "false_alarms": o.FalseAlarms,
    "cost": o.Cost,
    "review": o.Review,
    "auto_accuracy": o.AutoAccuracy,
}
Command = Callable[..., None]


def command(app: Typer, *shared: dict[str, Any]) -> Callable[[Command], Command]:
    """The function finds the shared options, and those of EVERY command, in its context."""

    def declare(function: Command) -> Command:
        own = signature(function)
        further = {name: (kind, None) for options in shared for name, kind in options.items()} | EVERY
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind)
            for name, (kind, default) in further.items()
            if name not in own.parameters
        ]

        @wraps(function)
        def called(**given: Any) -> None:
            function(**{name: given[name] for name in own.parameters})

        called.__signature__ = own.replace(parameters=[*own.parameters.values(), *added])  # type: ignore[attr-defined]
        app.command()(called)
        return function

    return declare
