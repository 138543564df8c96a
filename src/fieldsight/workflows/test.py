from typing import Unpack

from fieldsight.cluster import spreading
from fieldsight.dataset.dataset import TEST
from fieldsight.evaluation.judge import Judging, judge
from fieldsight.evaluation.promises import Prevalence
from fieldsight.names import Names, names
from fieldsight.paths import StrPath, shown
from fieldsight.project.models import DEFAULT_PROJECT, model_folder
from fieldsight.project.project import Project
from fieldsight.project.records import LOOK, Event, now
from fieldsight.project.seen import read_seen
from fieldsight.report.pages import evaluation_page
from fieldsight.runtime.model import load
from fieldsight.stats.resampling import DEFAULT_RESAMPLES
from fieldsight.storage import output_file, write_text
from fieldsight.workflows.drop import drop_from_validation
from fieldsight.workflows.gallery import gallery
from fieldsight.workflows.held_out import fresh_data, stored_part
from fieldsight.workflows.options import DataOptions, refuse_without_data, settings_with, source_of
from fieldsight.workflows.results import TestResult
from fieldsight.workflows.scoring import score, slices_for, with_paths
from fieldsight.workflows.shipping import touched_test_finding


@spreading
def test(
    data: StrPath | None = None,
    *,
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
    slice: Names = None,
    prevalence: Prevalence = None,
    report: StrPath | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    ray: str | None = None,
    **options: Unpack[DataOptions],
) -> TestResult:
    """Judge a model on the sealed split, or on fresh labelled DATA. The ledger counts each look."""
    judging = Judging(resamples, seed, prevalence)
    folder = model_folder(project, model)
    store, loaded, seen = Project.of_model(project, folder), load(folder), read_seen(folder)
    card, source = loaded.card, source_of(data, options)
    limit = settings_with(store.settings(), options).max_megapixels
    target = None if report is None else output_file(report, (".html",), "--report")
    if source is None:
        refuse_without_data(options)
        images = stored_part(store, card, TEST, seen)
    else:
        images = fresh_data(store, card, source, options, seen)
    rows, unknown = score(loaded, images, slices_for(card, images.dataset, names(slice)), limit)
    evaluation = with_paths(judge(rows, judging, card.calibrator, card.policy), images.dataset)

    drop = None if source is None else drop_from_validation(store, loaded, seen, rows, judging)

    what = "the sealed split" if source is None else source.name
    looks = store.look(Event(now(), LOOK, f"test on {what}", card.id), images.dataset["hash"])
    entry = store.entry(card.id)
    earlier = [number for number in looks if entry and number <= entry.ledger_number]
    findings = [
        *([touched_test_finding(len(earlier))] if earlier else []),
        *([drop.finding] if drop else []),
        *images.all_findings(),
        *unknown,
        *evaluation.findings,
    ]
    target = target or store.reports / f"test-{card.id}-{looks[-1]}.html"
    result = TestResult.of(
        evaluation,
        findings=findings,
        model=card.id,
        looks=len(looks),
        untouched=not earlier,
        drop=drop and drop.figures,
        validation_metrics=drop and drop.validation,
        report=shown(target),
    )
    title = f"Model {card.id}: test on {what}, look {len(looks)}"
    pictures = gallery(loaded, rows, evaluation, images.dataset, store.dataset())
    write_text(target, evaluation_page(result, title, card=card, images=images.dataset, gallery=pictures))
    return result


test.__test__ = False  # type: ignore[attr-defined]  # not for pytest to collect
