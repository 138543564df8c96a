"""What surrounds every command: progress, JSON, errors and the exit status."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from inspect import signature
from typing import Any

import typer

import fieldsight
from fieldsight.cli.declaring import EVERY
from fieldsight.cli.options import api_values
from fieldsight.errors import FieldsightError
from fieldsight.progress import listener

BAD_INPUT, GOAL_MISSED = 2, 3
UNMET = {"latency_missed", "int8_refused"}  # findings about something that the user asked for
QUIET_SECONDS = 1.0
LOG_EVERY_SECONDS = 5.0


def run(context: typer.Context, *unused: str) -> None:
    """Call the command's function with its parameters, less the unused ones, and show the result."""
    name = str(context.info_name)
    with guarded():
        with showing_progress():
            function = getattr(fieldsight, name)
            result = function(**arguments_for(function, context, *unused))
        if context.params["json"]:
            print_json(list(result) if name == "split" else result)
        topic = context.command.callback.__module__.rpartition(".")[2]
        views = import_module(f"fieldsight.cli.views.{topic}")
        getattr(views, f"show_{name}")(result, views.View(context.params))
    goal = getattr(getattr(result, "validation", result), "goal", None)
    kinds = {finding.kind for finding in getattr(result, "findings", ())}
    if (goal is not None and not goal.achieved) or kinds & UNMET or getattr(result, "fell_short", False):
        raise typer.Exit(GOAL_MISSED)


def arguments_for(function: Callable[..., object], context: typer.Context, *unused: str) -> dict[str, Any]:
    """Every command takes the options in EVERY, but a function only those that it has a use for."""
    passed_over = {*unused, *EVERY.keys() - signature(function).parameters.keys()}
    return api_values({name: value for name, value in context.params.items() if name not in passed_over})


def print_json(value: object, end: str = "\n") -> None:
    from pydantic_core import to_json

    sys.stdout.write(
        to_json(value, inf_nan_mode="null", fallback=lambda number: number.item()).decode() + end
    )


@contextmanager
def guarded() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None
    except (FieldsightError, OSError) as error:
        print(f"error: {plain(str(error))}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT) from None


def plain(text: str) -> str:
    """Users' names must not be able to send the terminal commands."""
    return "".join(c if c.isprintable() or ord(c) > 0x9F else repr(c)[1:-1] for c in text)


@contextmanager
def showing_progress() -> Iterator[None]:
    """A bar on a terminal, and a line now and then in a log. Quick work shows neither."""
    started = time.monotonic()
    state: dict[str, Any] = {"logged": started - LOG_EVERY_SECONDS + 2 * QUIET_SECONDS}
    with ExitStack() as stack:

        def notify(task: str, done: int, total: int | None) -> None:
            now = time.monotonic()
            count = f"{done:,}" + (f" of {total:,}" if total else "") if done else ""
            if not sys.stderr.isatty():
                if now - state["logged"] > LOG_EVERY_SECONDS:
                    state["logged"] = now
                    print(f"{task} {count}".strip(), file=sys.stderr, flush=True)
            elif now - started > QUIET_SECONDS or not done:
                if "bar" not in state:
                    state["bar"] = stack.enter_context(_bar())
                if state.get("task") != task:
                    for earlier in state["bar"].task_ids:
                        state["bar"].remove_task(earlier)
                    state.update(task=task, id=state["bar"].add_task(task, total=total, count=count))
                state["bar"].update(state["id"], completed=done, count=count)

        stack.callback(listener.reset, listener.set(notify))
        yield


def _bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = ("{task.description}", BarColumn(), "{task.fields[count]}", TimeRemainingColumn(compact=True))
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
