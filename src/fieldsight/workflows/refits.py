"""`stress --hold-out`: fitting again without each site, camera or day, and scoring on it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.dataset.dataset import TRAIN, Dataset
from fieldsight.dataset.reading import Surveyed
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.choose_policy import choose_policy
from fieldsight.decision.decide import decided
from fieldsight.decision.policy import Policy
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging, calibrated
from fieldsight.findings import Finding, about_images, some_of
from fieldsight.methods.classifier import Fitted, fit_plain, flipped_views
from fieldsight.methods.hardening import copies_for, fit_hardened
from fieldsight.methods.kernel_head import FOLDS
from fieldsight.names import natural_key
from fieldsight.nets.catalogue import Backbone, backbone_graph
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.progress import tracked
from fieldsight.project.project import Project
from fieldsight.robustness.figures import measured, metrics, paired_drop
from fieldsight.robustness.results import HeldOut
from fieldsight.runtime.card import Card
from fieldsight.runtime.embedding import BLOCK
from fieldsight.runtime.features import Extractor
from fieldsight.stats.resampling import Resampler
from fieldsight.stats.stratify import group_folds
from fieldsight.tables.categories import positions
from fieldsight.workflows.held_out import stored_part
from fieldsight.workflows.scoring import labelled

MOST_VALUES = 60  # each takes a fit
STRADDLING = 0.2  # the share of the other images that may be given up to keep groups whole in a single fit
DECISIONS = ("probabilities", "score", "choice", "confidence", "uncertain", "review")

# From the rows to learn from and the rows to judge, to decisions; None if nothing can be learned.
Refit = Callable[[Ints, Ints], LabelledPredictions | None]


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
    pool = Dataset.joined([train.dataset, validation.dataset])
    pool = pool.take(~pool.from_review)
    by_column = dict(pool.metadata_column(name, "--hold-out") for name in columns)
    values = {column: _values(column, cells) for column, cells in by_column.items()}
    refits = ClassifierRefits(project, card, pool, judging.seed)
    mixed, results, findings = refits.mixed(), [], [*refits.findings, *train.all_findings()]
    for column, cells in by_column.items():
        findings += about_images(
            "no_value", f"with no {column}, so never held out", pool.ids(cells.is_null().to_numpy())
        )
        for value in tracked(values[column], f"Holding out each {column}", len(values[column])):
            own = (cells == value).fill_null(False).to_numpy()
            rows = _without(own, pool, refits.decide, judging.seed)
            if rows is None:
                message = f'Without {column} "{value}" too little is left to fit, so it has no figures.'
                findings.append(Finding("cannot_hold_out", message))
                continue
            if lacking := sorted(set(pool.take(own)["label"]) - set(pool.take(~own)["label"])):
                message = f'Only {column} "{value}" has {some_of(lacking)}: the refit cannot answer that.'
                findings.append(Finding("unknown_class", message))
            resampler = Resampler(rows.groups, judging.resamples, judging.seed)
            before, after = measured(mixed.take(np.flatnonzero(own)), resampler), measured(rows, resampler)
            figures = metrics(after), metrics(before), paired_drop(before, after)
            results.append(HeldOut(column, value, len(rows), resampler.group_count, *figures))
    return results, findings


class ClassifierRefits:
    """Heads on cached features. Each is calibrated, and gets its thresholds, in its own folds."""

    def __init__(self, project: Project, card: Card, pool: Dataset, seed: int) -> None:
        self._card, self._pool, self._seed = card, pool, seed
        self._classes = tuple(dict.fromkeys([*card.classes, *pool.labels().names]))
        graph = backbone_graph(Backbone(card.backbone, card.preprocess.width))
        self._extractor = Extractor(graph, card.preprocess, project.cache, project.settings().max_megapixels)
        self.findings: list[Finding] = []

    def mixed(self) -> LabelledPredictions:
        _, folds, policy = self._fit(self._pool)
        return decided(folds, policy)

    def decide(self, learned: Ints, judged: Ints) -> LabelledPredictions | None:
        train, images = self._pool.take(learned), self._pool.take(judged)
        if len(train.labels().names) < 2 or len(np.unique(train.groups)) < 2:
            return None
        fitted, _, policy = self._fit(train)
        paths, hashes, views = images["path"], images["hash"], flipped_views(self._pool)
        blocks = (slice(start, start + BLOCK) for start in range(0, len(images), BLOCK))
        outputs = [
            fitted.outputs(self._extractor.features(paths[at], hashes[at], views)[:, 0]) for at in blocks
        ]
        return decided(self._rows(train, images, *map(np.concatenate, zip(*outputs, strict=True))), policy)

    def _fit(self, train: Dataset) -> tuple[Fitted, LabelledPredictions, Policy]:
        fitted = fit_plain(train, self._extractor, "auto", self._seed)
        if self._card.training.choices.get("robust"):
            copies = copies_for(sum(self._card.training.images.values()))
            fitted = fit_hardened(train, self._extractor, fitted.head.recipe, copies, self._seed, fitted)
        folds = self._rows(train, train, fitted.head.fold_logits, fitted.head.fold_novelty)
        weights = np.ones(len(self._classes))
        weights[positions(train.labels().names, self._classes)] = fitted.weights
        goal = self._card.policy.goal
        policy = choose_policy(folds, goal, weights=tuple(weights.tolist()), seed=self._seed)[0]
        return fitted, folds, policy

    def _rows(self, train: Dataset, images: Dataset, logits: Floats, novelty: Floats) -> LabelledPredictions:
        every = np.full((len(images), len(self._classes)), -np.inf)
        every[:, positions(train.labels().names, self._classes)] = logits
        card = replace(self._card, classes=self._classes, policy=Policy())
        return calibrated(labelled(card, self._classes, images.frame, every, novelty), Calibrator())


def _values(column: str, cells: pl.Series) -> list[str]:
    values = sorted(cells.drop_nulls().unique(), key=natural_key)
    if not 2 <= len(values) <= MOST_VALUES:
        raise FieldsightError(
            f"--hold-out takes a column with 2 to {MOST_VALUES} values outside the sealed split, and "
            f'"{column}" has '
            f"{len(values):,}{f': {some_of(values)}' if values else ''}. Name one such as a site or a camera."
        )
    return values


def _without(own: Bools, pool: Dataset, refit: Refit, seed: int) -> LabelledPredictions | None:
    """Decisions on the `own` rows, from fits that saw neither them nor anything of their groups."""
    rows, groups = np.flatnonzero(own), pool.groups
    parts: Ints = np.zeros(len(rows), np.int64)
    if np.isin(groups[~own], groups[own]).mean() > STRADDLING:
        # Each part was shot under every exposure, say, so one fit would have nothing left.
        parts = group_folds(pool.labels().codes[rows], groups[rows], FOLDS, seed)
    judged = [rows[parts == part] for part in np.unique(parts)]
    found = []
    for some in judged:
        if (decisions := refit(np.flatnonzero(~own & ~np.isin(groups, groups[some])), some)) is None:
            return None
        found.append(decisions)
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in found])
        for name in ("truth", *DECISIONS)
        if getattr(found[0], name) is not None
    }
    order = np.concatenate(judged)
    whole = replace(found[0], groups=groups[order], ids=None, logits=None, novelty=None, **joined)
    return whole.take(np.argsort(order))
