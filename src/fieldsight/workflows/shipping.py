"""From a graph to a stored model: calibrate it, set its policy, judge it, and write it whole."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from fieldsight.dataset.adequacy import part_sizes
from fieldsight.dataset.dataset import TEST, TRAIN, VALIDATION, Dataset, PartSize
from fieldsight.dataset.grouping import stated_keys
from fieldsight.dataset.reading import Source, Surveyed
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.choose_policy import choose_policy
from fieldsight.decision.fit_calibrator import fit_temperature
from fieldsight.decision.goal import Goal
from fieldsight.evaluation.judge import Judging, calibrated, judge
from fieldsight.findings import Finding, counted
from fieldsight.images.decode import decode
from fieldsight.methods.building import stamped
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.progress import announce
from fieldsight.project.project import Project
from fieldsight.project.records import DataState, ModelEntry, now
from fieldsight.project.seen import grouping_of, seen_table
from fieldsight.report.documents import model_card
from fieldsight.report.pages import evaluation_page
from fieldsight.runtime.card import CARD_FILE, GRAPH_FILE, SEEN_FILE, Card
from fieldsight.runtime.model import Model
from fieldsight.storage import shown
from fieldsight.workflows.results import EvaluationResult, FitResult
from fieldsight.workflows.scoring import labelled, score, with_paths

REPORT_FILE, MODEL_CARD_FILE = "report.html", "MODEL_CARD.md"
LATENCY_BUDGET_MS = 33
COLDEST = 0.05  # keeps the weights finite


@dataclass(frozen=True)
class Draft:
    """A network that still needs its calibrator and policy."""

    card: Card
    graph: bytes
    seen: pl.DataFrame  # training rows carry their out-of-fold `logits` and `novelty`
    split_number: int
    calibration_source: Source | None = None


def ship(
    project: Project,
    draft: Draft,
    held_out: Surveyed,
    goal: Goal,
    judging: Judging,
    *,
    slices: Sequence[str],
    findings: Sequence[Finding],
    max_megapixels: float,
    state: DataState | None = None,
) -> FitResult:
    model = Model(draft.card, draft.graph)
    rows, unknown = score(model, held_out, slices, max_megapixels)
    assert rows.logits is not None
    known = rows.truth < len(draft.card.classes)
    calibrator, calibration_findings = fit_temperature(
        rows.logits[known, : len(draft.card.classes)], rows.truth[known]
    )
    # Other DATA is there because it differs from training, so training's scores are no evidence for it.
    evidence = rows if draft.calibration_source else _with_folds(rows, draft)
    policy, policy_findings = choose_policy(
        calibrated(evidence, calibrator),
        goal,
        weights=_weights_at(draft.card, calibrator),
        held_out=len(rows),
        seed=judging.seed,
    )
    evaluation = with_paths(judge(rows, judging, calibrator, policy), held_out.dataset)

    announce("Writing the model")
    dataset = state.dataset if state else project.dataset()
    card = replace(draft.card, id=project.new_model_id(), created=now(), calibrator=calibrator, policy=policy)
    graph = stamped(draft.graph, card)
    latency = model.measure_latency(decode(held_out.dataset["path"][0], max_megapixels=max_megapixels).pixels)
    card = replace(card, graph_sha256=hashlib.sha256(graph).hexdigest(), latency_ms=latency)
    every = [
        *policy_findings,
        *findings,
        *unknown,
        *calibration_findings,
        *evaluation.findings,
        *_cautions(project, card, dataset),
    ]
    folder = project.models / card.id
    validation = EvaluationResult.of(evaluation, report=shown(folder / REPORT_FILE))
    keys = stated_keys(held_out.dataset, grouping_of(card), strict=False)[0]
    seen = pl.concat([draft.seen, seen_table(held_out, keys, VALIDATION)], how="diagonal")
    page = evaluation_page(
        replace(validation, findings=every),
        f"Model {card.id}: validation",
        card=card,
        images=held_out.dataset,
        grouped=dataset,
    )

    def write(partial: Path) -> None:
        (partial / GRAPH_FILE).write_bytes(graph)
        (partial / CARD_FILE).write_text(card.to_json(), encoding="utf-8")
        (partial / REPORT_FILE).write_text(page, encoding="utf-8")
        (partial / MODEL_CARD_FILE).write_text(model_card(card, evaluation, every), encoding="utf-8")
        with (partial / SEEN_FILE).open("wb") as file:
            seen.unique(["role", "hash"], maintain_order=True).write_parquet(file)

    goal_met = evaluation.goal.achieved if evaluation.goal else None
    project.save_model(
        ModelEntry(card.id, card.created, draft.split_number, 0, goal_met, draft.calibration_source),
        write,
        state,
    )
    trained = draft.seen.filter(role=TRAIN)
    sizes = {TRAIN: PartSize(sum(card.training.images.values()), trained["group"].n_unique())}
    return FitResult(
        model=card.id,
        folder=shown(folder),
        method=card.method,
        method_reason=f"training has {counted(len(card.classes), 'class')} to learn from",
        backbone=card.backbone,
        precision=card.precision,
        latency_ms=latency,
        splits=part_sizes(dataset) | sizes | {VALIDATION: PartSize(evaluation.images, evaluation.groups)},
        validation=validation,
        report=shown(folder / REPORT_FILE),
        findings=every,
    )


def touched_test_finding(looks: int) -> Finding:
    return Finding(
        "test_not_untouched",
        f"The test set is no longer untouched: this model was fitted after {counted(looks, 'look')} at it, "
        "so choices "
        "may have been tuned to it. Seal a fresh one with fieldsight add NEW_DATA --fresh-test.",
    )


def _weights_at(card: Card, calibrator: Calibrator) -> tuple[float, ...] | None:
    """Class weights that pick the same classes at a new temperature.

    A hot temperature flattens probabilities, and fixed weights would then hand everything to a rare class.
    """
    old, new = (
        max(temperature, COLDEST) for temperature in (card.calibrator.temperature, calibrator.temperature)
    )
    return card.policy.weights and tuple(weight ** (old / new) for weight in card.policy.weights)


def _with_folds(rows: LabelledPredictions, draft: Draft) -> LabelledPredictions:
    trained = draft.seen.filter(role=TRAIN)
    logits = trained["logits"].to_numpy()
    scored = np.isfinite(logits).all(axis=1)
    trained = trained.filter(scored)
    return rows.followed_by(
        labelled(draft.card, rows.classes, trained, logits[scored], trained["novelty"].to_numpy())
    )


def _cautions(project: Project, card: Card, dataset: Dataset) -> list[Finding]:
    findings = [
        Finding(
            "fitted_on_validation",
            "The temperature and thresholds were fitted on these validation images, which flatters "
            "calibration, "
            "the review rate and any goal. Only fieldsight test measures them fairly.",
        )
    ]
    if looks := project.looks_at(dataset.part(TEST)["hash"]):
        findings.insert(0, touched_test_finding(len(looks)))
    if card.latency_ms > LATENCY_BUDGET_MS:
        message = (
            f"One image takes {card.latency_ms:.0f} ms here, over the budget of {LATENCY_BUDGET_MS}. "
            "Smaller images or a lighter --backbone are faster."
        )
        findings.insert(0, Finding("over_latency_budget", message))
    return findings
