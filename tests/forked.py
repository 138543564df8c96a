"""Running the command in a process that can be killed, without paying for its imports each time."""

import multiprocessing
import os
import signal
import sqlite3
import sys
import tempfile
from pathlib import Path

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
PRELOADED = ("fit", "stress", "export", "predict", "datasheet", "monitor", "audit")


def start(arguments, dying_at=None):
    """Returns a function that waits, and gives the exit status, the output and the number of writes."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["fieldsight.cli.commands", *(f"fieldsight.workflows.{n}" for n in PRELOADED)]
    )
    descriptor, name = tempfile.mkstemp()
    os.close(descriptor)
    writes = context.RawValue("i")
    given = (list(map(str, arguments)), Path.cwd(), dict(os.environ), name, dying_at, writes)
    process = context.Process(target=_command, args=given)
    process.start()

    def wait():
        process.join(120)
        process.kill()
        output = Path(name).read_text(encoding="utf-8")
        Path(name).unlink()
        assert "Traceback" not in output, output
        return process.exitcode, output, writes.value

    return wait


def run(arguments, dying_at=None):
    return start(arguments, dying_at)()


def _command(arguments, folder, environment, output, dying_at, writes):
    from fieldsight.cli import main

    os.chdir(folder)
    os.environ.update(environment)
    sys.argv[1:], sys.dont_write_bytecode = arguments, True
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    recent = [None, None]

    def about_to(change):
        if change != recent[0] or change != recent[1]:  # of many rows alike, only the first two count
            writes.value += 1
            if writes.value == dying_at:
                os.kill(os.getpid(), signal.SIGKILL)
        recent[:] = recent[1], change

    def watch(event, details):
        if event in CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            about_to(f"{event} {details[0]}")

    def connect(*given, real=sqlite3.connect, **options):
        database = real(*given, **options)
        if given[0] != ":memory:":
            database.set_trace_callback(
                lambda sql: (
                    sql.startswith(("INSERT", "UPDATE", "DELETE", "CREATE", "COMMIT"))
                    and database.total_changes + sql.startswith(("INSERT", "CREATE"))
                    and about_to(sql[:24])
                )
            )
        return database

    sqlite3.connect = connect
    sys.addaudithook(watch)
    main()
