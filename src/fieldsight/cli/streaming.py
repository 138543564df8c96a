"""`predict`, whose rows are written as they are decided."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from fieldsight.cli.running import plain, print_json, showing_progress
from fieldsight.findings import counted
from fieldsight.images.formats import MAX_MEGAPIXELS
from fieldsight.predictions.decisions import Predictions
from fieldsight.storage import output_file
from fieldsight.tables.formats import KINDS
from fieldsight.tables.write import write_csv, write_table
from fieldsight.workflows.predict import start_predicting

NAMED_UNREADABLE = 20


def stream_decisions(
    paths: list[str],
    project: str,
    model: str | None,
    output: str | None,
    max_megapixels: float | None,
    *,
    as_json: bool,
) -> None:
    target = None if output is None else output_file(output, list(KINDS), "-o")
    loaded, batches = start_predicting(paths, project, model, max_megapixels or MAX_MEGAPIXELS)
    reasons: Counter[str] = Counter()
    problems: list[str] = []

    def rows() -> Iterator[dict[str, Any]]:
        for batch in batches:
            problems.extend(finding.message for finding in batch.findings[: NAMED_UNREADABLE - len(problems)])
            for row in batch:
                if as_json:
                    sys.stdout.write(",\n" if reasons else "[")
                    print_json(row, end="")
                reasons[row["reason"]] += 1
                yield row
            sys.stdout.flush()

    columns = Predictions.joined(loaded.classes, []).columns
    # Rows on the terminal are their own progress.
    with nullcontext() if target is None and sys.stdout.isatty() else showing_progress():
        if target:
            write_table(target, columns, rows())
        elif as_json:
            for _ in rows():
                pass
        else:
            write_csv(sys.stdout, columns, rows())
    if as_json:
        print("]")
    review = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common() if reason)
    summary = f"Model {loaded.id} decided {counted(reasons.total(), 'image')}: {reasons['']:,} auto, "
    summary += f"{reasons.total() - reasons['']:,} for review" + (f" ({review})." if review else ".")
    for line in (
        *(f"unreadable: {problem}" for problem in problems),
        summary + (f" Written to {target}." if target else ""),
    ):
        print(plain(line), file=sys.stderr)
