"""The share of wrong labels, from a person's answers on a random sample."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldsight.dataset.dataset import Dataset
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, counted
from fieldsight.names import name_key
from fieldsight.paths import shown
from fieldsight.stats.components import components, links_within
from fieldsight.stats.estimates import Estimate
from fieldsight.stats.resampling import DEFAULT_RESAMPLES, Resampler
from fieldsight.stats.shares import share
from fieldsight.tables.grouping import group_codes
from fieldsight.tables.read import TableSource, read_table
from fieldsight.tables.write import write_table

ANSWER = "correct_label"


@dataclass(frozen=True)
class Noise:
    reviewed: int
    wrong: int
    rate: Estimate


def write_sample(dataset: Dataset, size: int, file: Path, seed: int) -> Finding:
    """In random order, so that a review which stops half way is still a random sample."""
    chosen = dataset.take(np.random.default_rng(seed).permutation(len(dataset))[:size])
    rows = [{**row, "path": shown(row["path"]), ANSWER: None} for row in chosen.frame.iter_rows(named=True)]
    write_table(file, ("id", "path", "group", "label", ANSWER), rows)
    message = (
        f"{shown(file)} lists {counted(len(rows), 'image')} drawn at random. Fill in {ANSWER} from the top, "
        f"also where the label is right, then run fieldsight audit --answers {shown(file)}."
    )
    return Finding("review_sample", message)


def estimate_noise(answers: TableSource, seed: int) -> tuple[Noise, list[Finding]]:
    table = read_table(answers, expected=("label", ANSWER))
    table.require(ANSWER, "Draw a sample with fieldsight audit DATA --sample 100, and fill it in.")
    answered = table.text(ANSWER).is_not_null().to_numpy()
    if not answered.any():
        raise FieldsightError(
            f"{table.name} has no answers yet. Fill in {ANSWER}, also where the label is right."
        )
    # Blanks between answers usually mean that only the wrong labels were marked.
    table.refuse(
        ~answered & (np.arange(len(table)) < np.flatnonzero(answered)[-1]),
        f"{ANSWER} is empty, but later rows have one. Repeat the label where it is right, or delete a row "
        "that cannot be judged.",
    )
    given, right = (table.filled_text("label").filter(answered), table.text(ANSWER).filter(answered))
    wrong = np.array([name_key(old) != name_key(new) for old, new in zip(given, right, strict=True)])
    links = [links_within(group_codes(table.text("group").filter(answered)))] if table.find("group") else []
    rate = share(Resampler(components(len(wrong), links), DEFAULT_RESAMPLES, seed), wrong).estimate
    message = (
        f"{int(wrong.sum()):,} of {counted(len(wrong), 'reviewed label')} are wrong. If they were drawn at "
        f"random, the share of wrong labels in the whole set is {rate}."
    )
    return Noise(len(wrong), int(wrong.sum()), rate), [Finding("label_noise", message)]
