import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Unpack, cast

import numpy as np

from fieldsight.dataset.dataset import TRAIN, VALIDATION
from fieldsight.decision.choose_policy import check_goal
from fieldsight.decision.score_policy import require_defects
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging
from fieldsight.evaluation.promises import Prevalence
from fieldsight.images.preprocess import parse_region
from fieldsight.methods.choice import METHODS, choose_method
from fieldsight.methods.classifier import IMBALANCE
from fieldsight.methods.job import Job, Network
from fieldsight.methods.network import choose_network
from fieldsight.names import Names, names
from fieldsight.predictions.decisions import ANOMALOUS
from fieldsight.project.intake import take_in
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.project.seen import seen_table
from fieldsight.runtime.card import Method, Training
from fieldsight.storage import StrPath
from fieldsight.workflows.drafting import Drafting
from fieldsight.workflows.options import DataAndGoalOptions, divide, settings_with, source_of
from fieldsight.workflows.results import FitResult
from fieldsight.workflows.shipping import ship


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
    trust_good: bool = False,
    chooser: Callable[[Job], Network] = choose_network,
    roi: str | Sequence[int] | None = None,
    slice: Names = None,
    prevalence: Prevalence = None,
    seed: int = 0,
    **options: Unpack[DataAndGoalOptions],
) -> FitResult:
    """Split DATA by group, fit a classifier or a detector on train, and calibrate it on validation.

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
    if latency is not None and not 0 < latency < math.inf:
        raise FieldsightError(f"--latency takes milliseconds above 0, not {latency:g}.")
    store = Project(project)
    with store.locked():
        intake = take_in(
            store, source_of(data, data_options), settings_with(store.settings(), data_options), seed
        )
        dataset, settings = intake.state.dataset, intake.state.settings
        train, validation = (intake.images.keep(dataset.is_in(side)) for side in (TRAIN, VALIDATION))
        chosen, normal, reason = choose_method(dataset, cast(Method | None, method), settings.normal)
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
        grouping, findings = settings.grouping, intake.findings
        drafting = Drafting(
            job,
            Training({}, {}, grouping.columns, grouping.pattern, grouping.infer, slices, seed),
            seen_table(train, [intake.keys[row] for row in np.flatnonzero(dataset.is_in(TRAIN))], TRAIN),
            settings.split_number,
        )
        if chosen == "classifier" or normal is None:
            classes = train.dataset.labels().names
            check_goal(goal, classes, None if normal is None else classes.index(normal))
            draft = drafting.classifier(normal, chooser)
        else:
            job.refuse_for_detector(searching=chooser is not choose_network)
            check_goal(goal, (normal, ANOMALOUS), 0)
            if {*train.dataset["label"], *validation.dataset["label"]} == {normal}:
                require_defects(goal, normal)
            draft = drafting.detector(chosen, normal, store, trust_good=trust_good)
            findings = [finding for finding in findings if finding.kind != "class_missing_from_split"]
        result = ship(
            store,
            draft,
            validation,
            goal,
            judging,
            slices=slices,
            findings=findings,
            max_megapixels=settings.max_megapixels,
            state=intake.state,
            budget_ms=latency,
        )
        return replace(result, method_reason=reason)
