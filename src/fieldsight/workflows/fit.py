from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np
import polars as pl

from fieldsight.dataset.dataset import TRAIN, VALIDATION
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.choose_policy import check_goal
from fieldsight.decision.policy import Policy
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging
from fieldsight.evaluation.promises import Prevalence
from fieldsight.images.preprocess import parse_region
from fieldsight.methods.classifier import IMBALANCE, require_classes
from fieldsight.methods.frozen import fit_frozen
from fieldsight.methods.job import Job, Network
from fieldsight.methods.network import choose_network
from fieldsight.names import Names, names
from fieldsight.project.intake import take_in
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.project.seen import seen_table
from fieldsight.runtime.card import FORMAT, Card, Training
from fieldsight.storage import StrPath
from fieldsight.tables.categories import normal_position
from fieldsight.workflows.options import DataAndGoalOptions, divide, settings_with, source_of
from fieldsight.workflows.results import FitResult
from fieldsight.workflows.shipping import Draft, ship

METHODS = ("classifier",)


def fit(
    data: StrPath | None = None,
    *,
    project: StrPath = DEFAULT_PROJECT,
    method: str | None = None,
    backbone: str | None = None,
    imbalance: str = "auto",
    latency: float | None = None,
    precision: str = "auto",
    prune: float | None = None,
    robust: bool = False,
    chooser: Callable[[Job], Network] | None = None,
    roi: str | Sequence[int] | None = None,
    slice: Names = None,
    prevalence: Prevalence = None,
    seed: int = 0,
    **options: Unpack[DataAndGoalOptions],
) -> FitResult:
    """Split DATA by group, fit a classifier on train, and calibrate it on validation.

    With no DATA it reads the project's own again. The test split is never scored.
    """
    data_options, goal = divide(options)
    judging, region = Judging(seed=seed, prevalence=prevalence), parse_region(roi)
    for option, value, valid in (
        ("--method", method or METHODS[0], METHODS),
        ("--imbalance", imbalance, IMBALANCE),
    ):
        if value not in valid:
            raise FieldsightError(f'{option} takes {" or ".join(valid)}, not "{value}".')
    store = Project(project)
    with store.locked():
        intake = take_in(
            store, source_of(data, data_options), settings_with(store.settings(), data_options), seed
        )
        dataset, settings = intake.state.dataset, intake.state.settings
        train = intake.images.keep(dataset.is_in(TRAIN))
        require_classes(train.dataset)
        labels = train.dataset.labels()
        normal = normal_position(settings.normal, labels.names)
        check_goal(goal, labels.names, normal)
        slices = tuple(dataset.metadata_column(name, "--slice")[0] for name in names(slice))

        job = Job(
            train,
            store.cache,
            settings.max_megapixels,
            seed,
            region,
            backbone,
            imbalance,
            latency,
            precision,
            prune,
            robust,
        )
        network, classifier = fit_frozen(job, (chooser or choose_network)(job))

        grouping = settings.grouping
        counts = dict(zip(labels.names, np.bincount(labels.codes).tolist(), strict=True))
        card = Card(
            format=FORMAT,
            method="classifier",
            backbone=network.name,
            precision=network.precision,
            classes=labels.names,
            normal=None if normal is None else labels.names[normal],
            preprocess=network.extractor.preprocess,
            calibrator=Calibrator(),
            policy=Policy(classifier.summary.weights),
            training=Training(
                counts,
                network.choices | classifier.summary.choices,
                grouping.columns,
                grouping.pattern,
                grouping.infer,
                slices,
                seed,
            ),
            # Shipping fills these in.
            id="the new model",
            created="",
            latency_ms=0,
            graph_sha256="",
        )
        keys = [intake.keys[row] for row in np.flatnonzero(dataset.is_in(TRAIN))]
        seen = seen_table(train, keys, TRAIN).with_columns(
            logits=pl.Series(classifier.fold_logits.astype(np.float32)), novelty=classifier.fold_novelty
        )
        return ship(
            store,
            Draft(card, classifier.graph, seen, settings.split_number),
            intake.images.keep(dataset.is_in(VALIDATION)),
            goal,
            judging,
            slices=slices,
            findings=[*intake.findings, *network.findings, *classifier.findings()],
            max_megapixels=settings.max_megapixels,
            state=intake.state,
        )
