"""From a graph to a stored model: calibrate it, set its policy, judge it, and write it whole."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from fieldsight.arrays import Pixels
from fieldsight.dataset.adequacy import part_sizes
from fieldsight.dataset.dataset import TEST, TRAIN, VALIDATION, Dataset, PartSize
from fieldsight.dataset.grouping import stated_keys
from fieldsight.dataset.reading import Surveyed
from fieldsight.decision.decide import decided
from fieldsight.decision.goal import Goal
from fieldsight.drift.observations import Observations, observe
from fieldsight.drift.reference import REFERENCE_FILE, write_reference
from fieldsight.evaluation.judge import Judging, calibrated, judge
from fieldsight.findings import Finding, counted
from fieldsight.images.decode import decode
from fieldsight.methods.building import stamped
from fieldsight.methods.job import LATENCY_BUDGET_MS
from fieldsight.methods.remembered import BANK_FILE, unpacked
from fieldsight.paths import shown
from fieldsight.progress import announce
from fieldsight.project.project import Project
from fieldsight.project.records import DataState, ModelEntry, now
from fieldsight.project.seen import grouping_of, packed_seen, seen_table
from fieldsight.report.documents import model_card
from fieldsight.report.pages import evaluation_page
from fieldsight.runtime.card import FORMAT, Card
from fieldsight.runtime.folder import CARD_FILE, GRAPH_FILE, SEEN_FILE
from fieldsight.runtime.model import Model, load
from fieldsight.workflows.calibrating import calibrate, refuse_defects_taken_as_good
from fieldsight.workflows.drafting import Draft
from fieldsight.workflows.gallery import gallery
from fieldsight.workflows.results import EvaluationResult, FitResult
from fieldsight.workflows.scoring import score, with_paths

REPORT_FILE, MODEL_CARD_FILE = "report.html", "MODEL_CARD.md"
RETIMINGS = 7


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
    budget_ms: float | None = None,
) -> FitResult:
    observed: list[Observations] = []
    rows, unknown = score(
        Model(draft.card, draft.graph),
        held_out,
        slices,
        max_megapixels,
        lambda batch: observed.append(observe(batch)),
    )
    refuse_defects_taken_as_good(draft.card, rows, held_out.findings if draft.calibration_source else [])
    calibration = calibrate(draft, rows, goal, judging.seed)
    calibrator, policy = calibration.calibrator, calibration.policy
    evaluation = with_paths(judge(rows, judging, calibrator, policy, calibration.evidence), held_out.dataset)
    if evaluation.goal:
        evaluation = replace(evaluation, goal=replace(evaluation.goal, set_here=True))

    announce("Writing the model")
    dataset = state.dataset if state else project.dataset()
    card = replace(
        draft.card,
        format=FORMAT,
        id=project.new_model_id(),
        created=now(),
        calibrator=calibrator,
        policy=policy,
    )
    graph = stamped(draft.graph, card)
    model = Model(card, graph)
    latency = _latency(
        model, decode(held_out.dataset["path"][0], max_megapixels=max_megapixels).pixels, budget_ms
    )
    keys = stated_keys(held_out.dataset, grouping_of(card), strict=False)[0]
    seen = packed_seen(pl.concat([draft.seen, seen_table(held_out, keys, VALIDATION)], how="diagonal"))
    graph_hash, seen_hash = (hashlib.sha256(content).hexdigest() for content in (graph, seen))
    card = replace(card, graph_sha256=graph_hash, seen_sha256=seen_hash, latency_ms=latency)
    every = [
        *calibration.findings,
        *draft.findings,
        *findings,
        *unknown,
        *evaluation.findings,
        *_cautions(project, card, dataset, budget_ms),
    ]
    folder = project.models / card.id
    validation = EvaluationResult.of(evaluation, report=shown(folder / REPORT_FILE))
    page = evaluation_page(
        replace(validation, findings=every),
        f"Model {card.id}: validation",
        card=card,
        images=held_out.dataset,
        grouped=dataset,
        story=draft.story,
        gallery=gallery(
            model,
            rows,
            evaluation,
            held_out.dataset,
            dataset,
            unpacked(draft.files[BANK_FILE]) if BANK_FILE in draft.files else None,
        ),
    )

    def write(partial: Path) -> None:
        for name, content in (draft.files | {GRAPH_FILE: graph, SEEN_FILE: seen}).items():
            (partial / name).write_bytes(content)
        # A handful of defects given to a detector is no picture of the field, so it keeps its reference.
        if not (
            card.is_detector
            and draft.calibration_source
            and rows.truth.any()
            and REFERENCE_FILE in draft.files
        ):
            write_reference(
                partial, observed, decided(calibrated(rows, calibrator), policy), held_out.dataset
            )
        (partial / CARD_FILE).write_text(card.to_json(), encoding="utf-8")
        (partial / REPORT_FILE).write_text(page, encoding="utf-8")
        (partial / MODEL_CARD_FILE).write_text(model_card(card, evaluation, every), encoding="utf-8")

    goal_met = evaluation.goal.achieved if evaluation.goal and evaluation.goal.stated else None
    project.save_model(
        ModelEntry(card.id, card.created, draft.split_number, 0, goal_met, draft.calibration_source),
        write,
        state,
        held_out.dataset["hash"],
    )
    load(folder)  # so that its first use need not vet it
    trained = draft.seen.filter(role=TRAIN)
    sizes = {TRAIN: PartSize(sum(card.training.images.values()), trained["group"].n_unique())}
    return FitResult(
        model=card.id,
        folder=shown(folder),
        method=card.method,
        method_reason="its network was kept",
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
        "so choices may have been tuned to it. Seal a fresh one with fieldsight add NEW_DATA --fresh-test.",
    )


def _latency(model: Model, image: Pixels, budget_ms: float | None) -> float:
    """A moment of other work can spoil one brief timing, so a miss is timed again, for longer."""
    latency = model.measure_latency(image)
    if latency <= (budget_ms or LATENCY_BUDGET_MS):
        return latency
    return model.measure_latency(image, RETIMINGS)


def _cautions(project: Project, card: Card, dataset: Dataset, budget_ms: float | None) -> list[Finding]:
    findings = [
        Finding(
            "fitted_on_validation",
            "The calibration and thresholds were fitted on these validation images, which flatters "
            "calibration, the review rate and any goal. Only fieldsight test measures them fairly.",
        )
    ]
    if looks := project.looks_at(dataset.part(TEST)["hash"]):
        findings.insert(0, touched_test_finding(len(looks)))
    if card.latency_ms > (budget_ms or LATENCY_BUDGET_MS):
        message = (
            f"One image takes {card.latency_ms:.3g} ms here, over the budget of "
            f"{budget_ms or LATENCY_BUDGET_MS:g}. "
            "A busy machine measures slower. A lower --latency picks a lighter model, if there is one."
        )
        findings.insert(0, Finding("latency_missed" if budget_ms else "over_latency_budget", message))
    return findings
