"""`predict`, whose rows are written as they are decided."""

import io
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Unpack

from fieldsight.cli.running import plain, print_json, showing_progress
from fieldsight.cluster import spreading
from fieldsight.errors import FieldsightError
from fieldsight.findings import counted
from fieldsight.images.formats import MAX_MEGAPIXELS
from fieldsight.predictions.decisions import UNREADABLE
from fieldsight.storage import output_file
from fieldsight.tables.formats import KINDS
from fieldsight.tables.write import write_csv, write_table
from fieldsight.workflows.predict import FieldOptions, start_predicting

NAMED_UNREADABLE = 20


@spreading
def stream_decisions(
    paths: list[str],
    project: str,
    *,
    as_json: bool,
    model: str | None = None,
    output: str | None = None,
    max_megapixels: float = MAX_MEGAPIXELS,
    ray: str | None = None,
    **options: Unpack[FieldOptions],
) -> None:
    following = options.get("follow")
    target = None if output is None else output_file(output, [".csv"] if following else list(KINDS), "-o")
    if following:
        options["stop"] = stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
    loaded, batches = start_predicting(list(paths), project, model, max_megapixels, **options)
    if following:
        print(plain(f"Model {loaded.id} follows {', '.join(paths)}. Ctrl-C stops it."), file=sys.stderr)
    reasons: Counter[str] = Counter()
    problems: list[str] = []

    def rows() -> Iterator[dict[str, Any]]:
        for batch in batches:
            for finding in batch.findings:
                if finding.kind != UNREADABLE or following:
                    print(plain(f"! {finding.message}"), file=sys.stderr)
                elif len(problems) < NAMED_UNREADABLE:
                    problems.append(finding.message)
            for row in batch:
                if as_json:
                    sys.stdout.write(",\n" if reasons else "[")
                    print_json(row, end="")
                reasons[row["reason"]] += 1
                yield row
            sys.stdout.flush()

    # Rows on the terminal are their own progress.
    with nullcontext() if target is None and sys.stdout.isatty() else showing_progress():
        if target:
            (_append_csv if following else write_table)(target, loaded.columns, rows())
        elif as_json:
            for _ in rows():
                pass
        else:
            write_csv(sys.stdout, loaded.columns, rows())
    if as_json:
        print("]" if reasons else "[]")
    review = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common() if reason)
    summary = f"Model {loaded.id} decided {counted(reasons.total(), 'image')}: {reasons['']:,} auto, "
    summary += f"{reasons.total() - reasons['']:,} for review" + (f" ({review})." if review else ".")
    summary += " All are logged." * bool(options.get("log") and reasons)
    for line in (
        *(f"unreadable: {problem}" for problem in problems),
        summary + (f" Written to {target}." if target else ""),
    ):
        print(plain(line), file=sys.stderr)


def _append_csv(target: Path, columns: list[str], rows: Iterator[dict[str, Any]]) -> None:
    """Each row at once, for a program that reads along. A restart adds to the file."""

    def as_csv(*some: dict[str, Any]) -> bytes:
        text = io.StringIO()
        write_csv(text, columns, some)
        return text.getvalue().encode()

    header = as_csv()
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("a+b", buffering=0) as file:
        file.seek(0)
        present = file.read(len(header))
        if present not in (b"", header):
            raise FieldsightError(
                f"-o {target} has other columns, so it cannot be added to. Choose another name."
            )
        file.write(header[len(present) :])
        for row in rows:
            file.write(as_csv(row)[len(header) :])
