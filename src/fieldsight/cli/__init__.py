"""The command: it parses, calls one workflow, and shows the result."""

import gc
import sys


def main() -> None:
    from fieldsight.cli.commands import app

    for stream in (sys.stdout, sys.stderr):
        # Names must come out unchanged, whatever the locale.
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="fieldsight")
    finally:
        gc.freeze()  # spares the exit a search through every library's objects
