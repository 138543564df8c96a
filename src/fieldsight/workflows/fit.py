from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Unpack, cast

import numpy as np

from fieldsight.cluster import spreading
from fieldsight.dataset.dataset import TRAIN, VALIDATION
from fieldsight.dataset.reading import Surveyed
from fieldsight.decision.choose_policy import check_goal
from fieldsight.decision.goal import Goal
from fieldsight.decision.score_policy import require_defects
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging
from fieldsight.evaluation.promises import Prevalence
from fieldsight.findings import Finding
from fieldsight.images.preprocess import parse_region
from fieldsight.methods.choice import METHODS, choose_method, refuse_for_detector
from fieldsight.methods.classifier import IMBALANCE
from fieldsight.methods.device_options import check_device_options, check_positive
from fieldsight.methods.job import Job, Network
from fieldsight.methods.ladder import Depth
from fieldsight.methods.network import choose_network
from fieldsight.names import Names, names
from fieldsight.paths import StrPath
from fieldsight.predictions.decisions import ANOMALOUS
from fieldsight.project.intake import Intake, take_in
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.project.seen import seen_table
from fieldsight.runtime.card import Method, Training
from fieldsight.workflows.drafting import (
    Draft,
    Drafting,
    forgotten_options,
    having_seen,
    or_earlier,
    without_fold_evidence,
)
from fieldsight.workflows.extra_images import lessons_from, with_synthetic
from fieldsight.workflows.options import DataAndGoalOptions, divide, settings_with, source_of
from fieldsight.workflows.results import FitResult
from fieldsight.workflows.shipping import ship

TRAINING_SECONDS = 300  # where --distil or --paste is given without --time
SHIPPING_SECONDS = 7  # to start the command, and to judge and write the model
ROOMY_MS = 16  # under this budget a race picks the backbone, and the ladder starts from the winner


@dataclass(frozen=True)
class Extras:
    """What only a classifier can be asked for."""

    chooser: Callable[[Job], Network]
    time: float | None
    distil: StrPath | None
    unlabelled: StrPath | None
    paste: bool
    synthetic: StrPath | None
    started: float = field(default_factory=monotonic)

    def __post_init__(self) -> None:
        check_positive("--time", self.time)
        if self.unlabelled and not self.distil:
            raise FieldsightError("--unlabelled images are learned from a teacher. Name one with --distil.")

    @property
    def seconds(self) -> float | None:
        return self.time or (TRAINING_SECONDS if self.distil or self.paste else None)

    def lateness(self) -> list[Finding]:
        if not self.seconds or (taken := monotonic() - self.started) <= 1.1 * self.seconds:
            return []
        message = (
            f"This took {taken:.0f} s, over --time {self.seconds:g}. The default fit always runs to its end."
        )
        return [Finding("over_time", message)]


@spreading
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
    time: float | None = None,
    distil: StrPath | None = None,
    unlabelled: StrPath | None = None,
    paste: bool = False,
    synthetic: StrPath | None = None,
    trust_good: bool = False,
    chooser: Callable[[Job], Network] = choose_network,
    roi: str | Sequence[int] | None = None,
    slice: Names = None,
    prevalence: Prevalence = None,
    seed: int = 0,
    ray: str | None = None,
    **options: Unpack[DataAndGoalOptions],
) -> FitResult:
    """Split DATA by group, fit a classifier or a detector on train, and calibrate it on validation.

    With no DATA it reads the project's own again. The test split is never scored.
    """
    extras = Extras(chooser, time, distil, unlabelled, paste, synthetic)
    data_options, goal = divide(options)
    judging, region = Judging(seed=seed, prevalence=prevalence), parse_region(roi)
    for option, value, valid in (
        ("--method", method or METHODS[0], METHODS),
        ("--imbalance", imbalance, IMBALANCE),
    ):
        if value not in valid:
            raise FieldsightError(f'{option} takes {" or ".join(valid)}, not "{value}".')
    check_device_options(latency, precision, prune)
    store = Project(project)
    with store.locked():
        intake = take_in(
            store, source_of(data, data_options), settings_with(store.settings(), data_options), seed
        )
        dataset, settings = intake.state.dataset, intake.state.settings
        train, validation = (intake.images.keep(dataset.is_in(side)) for side in (TRAIN, VALIDATION))
        chosen, normal, reason = choose_method(dataset, cast(Method | None, method), settings.normal)
        slices = tuple(dataset.metadata_column(name, "--slice")[0] for name in names(slice))
        grouping, findings = settings.grouping, intake.findings
        keys = [intake.keys[row] for row in np.flatnonzero(dataset.is_in(TRAIN))]
        if synthetic and chosen == "classifier":
            train = with_synthetic(train, synthetic, intake, store)
            keys += [[] for _ in range(len(keys), len(train.dataset))]
            findings += train.findings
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
        drafting = Drafting(
            job,
            Training({}, {}, grouping.columns, grouping.pattern, grouping.infer, slices, seed),
            seen_table(train, keys, TRAIN),
            settings.split_number,
        )
        if chosen == "classifier" or normal is None:
            draft, about_extras = _classifier(store, intake, drafting, validation, normal, goal, extras)
            findings += about_extras
        else:
            _check_for_detector(job, validation, normal, goal, extras)
            draft = drafting.detector(chosen, normal, store, trust_good=trust_good)
            findings = [finding for finding in findings if finding.kind != "class_missing_from_split"]
        draft.findings[:0] = forgotten_options(draft.card, goal, store)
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
    result.findings.extend(extras.lateness())
    return replace(result, method_reason=reason, ladder=draft.story.rungs if draft.story else [])


def _classifier(
    store: Project,
    intake: Intake,
    drafting: Drafting,
    validation: Surveyed,
    normal: str | None,
    goal: Goal,
    extras: Extras,
) -> tuple[Draft, list[Finding]]:
    job = drafting.job
    classes = job.train.dataset.labels().names
    good = None if normal is None else classes.index(normal)
    check_goal(goal, classes, good)
    lessons, unlabelled = (
        lessons_from(extras.distil, extras.unlabelled, intake, store) if extras.distil else (None, None)
    )
    for images in (intake.images, job.train, validation):
        images.forget_signatures()
    depth = None
    if extras.seconds:
        deadline = extras.started + extras.seconds - SHIPPING_SECONDS
        depth = Depth(deadline, len(validation.dataset), good, extras.paste, lessons)
    # A wide budget leaves the choice of backbone to the ladder.
    roomy = depth and extras.chooser is choose_network and job.budget_ms >= ROOMY_MS
    network = extras.chooser(replace(job, latency=None) if roomy else job)
    draft = or_earlier(drafting.classifier(normal, network, depth), store)
    if unlabelled:
        draft = having_seen(draft, unlabelled)
    if extras.synthetic:
        draft = without_fold_evidence(draft)
    return draft, unlabelled.all_findings() if unlabelled else []


def _check_for_detector(job: Job, validation: Surveyed, normal: str, goal: Goal, extras: Extras) -> None:
    asked = {"--distil": extras.distil, "--paste": extras.paste, "--synthetic": extras.synthetic}
    refuse_for_detector(job, {"search": extras.chooser is not choose_network, **asked})
    check_goal(goal, (normal, ANOMALOUS), 0)
    if {*job.train.dataset["label"], *validation.dataset["label"]} == {normal}:
        require_defects(goal, normal)
