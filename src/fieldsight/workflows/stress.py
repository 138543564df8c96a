from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldsight.arrays import Floats
from fieldsight.cluster import spreading
from fieldsight.dataset.dataset import TRAIN, VALIDATION
from fieldsight.dataset.reading import Surveyed
from fieldsight.decision.decide import decided
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.judge import Judging, calibrated
from fieldsight.findings import Finding, counted
from fieldsight.images.corruptions import (
    CAMERA,
    CORRUPTIONS,
    IMAGENET_C,
    SEVERITIES,
    TRAINED,
    UNSEEN,
    conditions,
)
from fieldsight.names import Names, names
from fieldsight.paths import StrPath, shown
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.project.models import DEFAULT_PROJECT, model_folder
from fieldsight.project.project import Project
from fieldsight.project.seen import read_seen
from fieldsight.report.pages import for_notebook
from fieldsight.report.stress import stress_page, stress_verdict
from fieldsight.robustness.figures import measured, metrics, paired_drop
from fieldsight.robustness.limits import limits
from fieldsight.robustness.results import Corrupted, Family, Stress
from fieldsight.robustness.sample import stratified
from fieldsight.robustness.trials import Trials, at_size
from fieldsight.runtime.card import Card
from fieldsight.runtime.model import load
from fieldsight.stats.resampling import DEFAULT_RESAMPLES, Resampler
from fieldsight.storage import output_file, write_text
from fieldsight.workflows.held_out import stored_part
from fieldsight.workflows.holding_out import held_out_in_turn
from fieldsight.workflows.scoring import score

# With 135 conditions, two cores score these in under a minute, and a detector's in about two.
SAMPLE, DETECTOR_SAMPLE = 100, 40
FAMILIES = {
    "ImageNet-C": tuple(IMAGENET_C),
    "camera": tuple(CAMERA),
    "kinds that --robust trains on": TRAINED,
    "kinds that --robust never sees": UNSEEN,
}


@dataclass(frozen=True, kw_only=True)
class StressResult(Stress):
    def _repr_html_(self) -> str:
        return for_notebook(stress_page(self, []))


@spreading
def stress(
    *,
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
    corruption: Names = None,
    severity: int | Sequence[int] | None = None,
    images: int | None = None,
    all: bool = False,
    size: int | None = None,
    hold_out: Names = None,
    report: StrPath | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    ray: str | None = None,
) -> StressResult:
    """Score a sample of validation images under each corruption, or refit without each value of a column.

    With `hold_out`, only corruptions that are asked for are run. The sealed split is never read.
    """
    judging = Judging(resamples, seed)
    severities = np.unique(SEVERITIES if severity is None else severity).tolist() or SEVERITIES
    usual = CORRUPTIONS if not hold_out or severity is not None else ()
    wanted = conditions(dict.fromkeys(names(corruption) or usual), severities)
    if images is not None and (all or images < 1):
        raise FieldsightError("Give --images a number from 1, or pass --all without it.")
    target = None if report is None else output_file(report, (".html",), "--report")
    folder = model_folder(project, model)
    store, loaded, seen = Project.of_model(project, folder), load(folder), read_seen(folder)
    card, limit = loaded.card, store.settings().max_megapixels
    trials = Trials(at_size(card.preprocess, size), wanted, seed, limit)
    validation = stored_part(store, card, VALIDATION, seen.filter(role=TRAIN))
    held_out, refit_findings = held_out_in_turn(store, card, seen, validation, names(hold_out), judging)

    count = images or (DETECTOR_SAMPLE if card.is_detector else SAMPLE)
    sample = validation if all or not (wanted or images) else _sampled(validation, count, seed)
    raw, unknown = score(loaded, sample, (), limit)
    clean_outputs, *outputs = trials.run(loaded, sample.dataset)
    by_condition = dict(zip(wanted, outputs, strict=True))
    rows, resampler = _decided(card, raw, [clean_outputs]), Resampler(raw.groups, resamples, seed)
    clean = measured(rows, resampler)
    found = {at: measured(_decided(card, raw, [some]), resampler) for at, some in by_condition.items()}
    families = []
    for family, members in FAMILIES.items():
        if run := {at: some for at, some in by_condition.items() if at.name in members}:
            pooled = _decided(card, raw, list(run.values()))
            together = Resampler(pooled.groups, resamples, seed)
            after = measured(pooled, together)
            before = measured(_decided(card, raw, [clean_outputs] * len(run)), together)
            kinds = list(dict.fromkeys(at.name for at in run))
            families.append(Family(family, kinds, metrics(after), paired_drop(before, after)))

    kind = "-".join(["stress", *["corruptions"] * bool(wanted), *["held-out"] * bool(hold_out)])
    target = target or store.reports / f"{kind}-{card.id}.html"
    labels = sample.dataset.labels()
    result = StressResult(
        model=card.id,
        verdict=[],
        images=len(raw),
        groups=resampler.group_count,
        validation_images=len(validation.dataset),
        sample=dict(zip(labels.names, np.bincount(labels.codes).tolist(), strict=True)),
        size=(trials.preprocess.width, trials.preprocess.height),
        clean=metrics(clean),
        corruptions=[
            Corrupted(at.name, at.severity, metrics(m), paired_drop(clean, m)) for at, m in found.items()
        ],
        families=families,
        limits=limits(card.policy, rows, clean, found) if found else [],
        held_out=held_out,
        report=shown(target),
        findings=[*refit_findings, *_about_sample(sample, validation), *validation.all_findings(), *unknown],
    )
    result = replace(result, verdict=stress_verdict(result))
    write_text(target, stress_page(result, trials.pictures(sample.dataset["path"][0])))
    return result


def _sampled(images: Surveyed, size: int, seed: int) -> Surveyed:
    rows = stratified(images.dataset.labels().codes, images.dataset.groups, size, seed)
    return images.keep(np.isin(np.arange(len(images.dataset)), rows))


def _decided(card: Card, raw: LabelledPredictions, runs: Sequence[dict[str, Floats]]) -> LabelledPredictions:
    """The rows once for each run, with that run's outputs and the model's decisions."""
    rows = raw.take(np.tile(np.arange(len(raw)), len(runs)))
    outputs = {name: np.concatenate([run[name] for run in runs], dtype=float) for name in runs[0]}
    if rows.logits is not None:
        rows.logits[:, : len(card.classes)] = outputs["logits"]  # classes that it never learned stay at -inf
    rows = replace(rows, score=outputs.get("score"), novelty=outputs["novelty"])
    return decided(calibrated(rows, card.calibrator), card.policy)


def _about_sample(sample: Surveyed, validation: Surveyed) -> list[Finding]:
    ours, whole = (np.bincount(part.dataset.labels().codes) for part in (sample, validation))
    if np.abs(ours / ours.sum() - whole / whole.sum()).sum() / 2 < 0.05:
        return []
    message = (
        f"The sample of {counted(int(ours.sum()), 'image')} holds more of the rare classes than validation "
        "does, so that their recall can be measured. Accuracy and the other overall rates are of that mix; "
        "--all keeps the natural one."
    )
    return [Finding("sample_mix", message)]
