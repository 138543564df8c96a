"""`stress --hold-out`: fitting again without each site, camera or day, and scoring on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from fieldsight.arrays import Bools, Ints
from fieldsight.dataset.dataset import TRAIN, Dataset
from fieldsight.dataset.reading import Surveyed
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging
from fieldsight.findings import Finding, about_images, some_of
from fieldsight.methods.kernel_head import FOLDS
from fieldsight.names import natural_key
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.progress import tracked
from fieldsight.project.project import Project
from fieldsight.robustness.figures import measured, metrics, paired_drop
from fieldsight.robustness.results import HeldOut
from fieldsight.runtime.card import Card
from fieldsight.stats.resampling import Resampler
from fieldsight.stats.stratify import group_folds
from fieldsight.workflows.held_out import stored_part
from fieldsight.workflows.refits import ClassifierRefits, DetectorRefits, Refits

MOST_VALUES = 60  # each takes a fit
STRADDLING = 0.2  # the share of the other images that may be given up to keep groups whole in a single fit
DECISIONS = ("probabilities", "score", "choice", "confidence", "uncertain", "review")


def held_out_in_turn(
    project: Project,
    card: Card,
    seen: pl.DataFrame,
    validation: Surveyed,
    columns: Sequence[str],
    judging: Judging,
) -> tuple[list[HeldOut], list[Finding]]:
    """On the training and validation images together, beside folds of the same images that mix all values."""
    if not columns:
        return [], []
    for name in columns:
        validation.dataset.metadata_column(name, "--hold-out")
    train = stored_part(project, card, TRAIN, seen.clear())
    both = Dataset.joined([train.dataset, validation.dataset])
    images = Surveyed(both, np.concatenate([train.records, validation.records])).keep(~both.from_review)
    pool = images.dataset
    by_column = dict(pool.metadata_column(name, "--hold-out") for name in columns)
    values = {column: _values(column, cells) for column, cells in by_column.items()}
    refits = (DetectorRefits if card.is_detector else ClassifierRefits)(project, card, images, judging.seed)
    mixed, results = refits.mixed(), []
    findings = [*refits.findings, *train.all_findings()]
    for column, cells in by_column.items():
        findings += about_images(
            "no_value", f"with no {column}, so never held out", pool.ids(cells.is_null().to_numpy())
        )
        if column in card.training.group_columns:
            message = (
                f"The model's split already keeps each {column} whole, so even the mixed figures come from "
                "fits that saw none of it, and there is little drop to find."
            )
            findings.append(Finding("already_held_out", message))
        for value in tracked(values[column], f"Holding out each {column}", len(values[column])):
            own = (cells == value).fill_null(False).to_numpy()
            rows = _without(own, pool, refits, judging.seed)
            if rows is None:
                message = f'Without {column} "{value}" too little is left to fit, so it has no figures.'
                findings.append(Finding("cannot_hold_out", message))
                continue
            lacking = sorted(set(pool.take(own)["label"]) - set(pool.take(~own)["label"]))
            if lacking and not card.is_detector:
                message = f'Only {column} "{value}" has {some_of(lacking)}: the refit cannot answer that.'
                findings.append(Finding("unknown_class", message))
            resampler = Resampler(rows.groups, judging.resamples, judging.seed)
            before, after = measured(mixed.take(np.flatnonzero(own)), resampler), measured(rows, resampler)
            figures = metrics(after), metrics(before), paired_drop(before, after)
            results.append(HeldOut(column, value, len(rows), resampler.group_count, *figures))
    return results, findings


def _values(column: str, cells: pl.Series) -> list[str]:
    values = sorted(cells.drop_nulls().unique(), key=natural_key)
    if not 2 <= len(values) <= MOST_VALUES:
        raise FieldsightError(
            f"--hold-out takes a column with 2 to {MOST_VALUES} values outside the sealed split, and "
            f'"{column}" has '
            f"{len(values):,}{f': {some_of(values)}' if values else ''}. Name one such as a site or a camera."
        )
    return values


def _without(own: Bools, pool: Dataset, refits: Refits, seed: int) -> LabelledPredictions | None:
    """Decisions on the `own` rows, from fits that saw neither them nor anything of their groups."""
    rows, groups = np.flatnonzero(own), pool.groups
    parts: Ints = np.zeros(len(rows), np.int64)
    if np.isin(groups[~own], groups[own]).mean() > STRADDLING:
        # Each part was shot under every exposure, say, so one fit would have nothing left.
        parts = group_folds(pool.labels().codes[rows], groups[rows], FOLDS, seed)
    judged = [rows[parts == part] for part in np.unique(parts)]
    found = []
    for some in judged:
        if (decisions := refits.decide(~own & ~np.isin(groups, groups[some]), some)) is None:
            return None
        found.append(decisions)
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in found])
        for name in ("truth", *DECISIONS)
        if getattr(found[0], name) is not None
    }
    order = np.concatenate(judged)
    whole = replace(found[0], groups=groups[order], ids=None, kinds=None, logits=None, novelty=None, **joined)
    return whole.take(np.argsort(order))
