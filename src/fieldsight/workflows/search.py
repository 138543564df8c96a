import os
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Unpack

from fieldsight.cluster import spreading
from fieldsight.evaluation.promises import Prevalence
from fieldsight.findings import Finding
from fieldsight.methods.device_options import check_device_options, check_positive
from fieldsight.methods.job import LATENCY_BUDGET_MS, Job, Network
from fieldsight.methods.racing import Candidate, Outcome, Race
from fieldsight.methods.trials import REFUSED, Bench
from fieldsight.names import Names
from fieldsight.paths import StrPath, shown
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.report.front import search_page
from fieldsight.report.pages import for_notebook
from fieldsight.storage import write_text
from fieldsight.workflows.fit import fit
from fieldsight.workflows.options import DataAndGoalOptions
from fieldsight.workflows.results import EvaluationResult
from fieldsight.workflows.timings import slowdown

SECONDS = 180.0


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    model: str
    folder: str
    budget_ms: float
    latency_ms: float  # of the saved model; with `timings`, an estimate for that device
    candidates: list[Candidate]  # fastest first
    validation: EvaluationResult
    report: str
    findings: list[Finding]

    @property
    def fell_short(self) -> bool:
        return self.latency_ms > self.budget_ms or any(finding.kind == REFUSED for finding in self.findings)

    def _repr_html_(self) -> str:
        return for_notebook(search_page(self))


@spreading
def search(
    data: StrPath | None = None,
    *,
    project: StrPath = DEFAULT_PROJECT,
    latency: float = LATENCY_BUDGET_MS,
    time: float = SECONDS,
    timings: StrPath | Sequence[StrPath] = (),
    backbone: str | None = None,
    precision: str = "auto",
    prune: float | None = None,
    imbalance: str = "auto",
    roi: str | Sequence[int] | None = None,
    slice: Names = None,
    prevalence: Prevalence = None,
    seed: int = 0,
    ray: str | None = None,
    **options: Unpack[DataAndGoalOptions],
) -> SearchResult:
    """Within `time` seconds, fit and save the best classifier that takes at most `latency` milliseconds.

    `timings` are files from `profile --json` on the device that the budget is for.
    """
    check_device_options(latency, precision, prune)
    check_positive("--time", time)
    deadline = monotonic() + time
    ratios = slowdown([timings] if isinstance(timings, str | os.PathLike) else timings, project)
    outcomes: list[Outcome] = []

    def choose(job: Job) -> Network:
        outcomes.append(Race(Bench(job, ratios), latency, deadline).run())
        return outcomes[0].network

    fitted = fit(
        data,
        project=project,
        backbone=backbone,
        imbalance=imbalance,
        latency=None if ratios else latency,
        precision=precision,
        prune=prune,
        chooser=choose,
        roi=roi,
        slice=slice,
        prevalence=prevalence,
        seed=seed,
        **options,
    )
    candidates, report = outcomes[0].candidates, Project(project).reports / f"search-{fitted.model}.html"
    findings = [*_about_the_device(ratios, fitted.model), *fitted.findings]
    if (over := monotonic() - deadline) > 0.1 * time:
        message = f"The search ended {over:.0f} s late. It always scores one candidate, and fits the winner."
        findings.append(Finding("over_time", message))
    result = SearchResult(
        model=fitted.model,
        folder=fitted.folder,
        budget_ms=latency,
        latency_ms=next(c.latency_ms for c in candidates if c.chosen) if ratios else fitted.latency_ms,
        candidates=candidates,
        validation=fitted.validation,
        report=shown(report),
        findings=findings,
    )
    write_text(report, search_page(result))
    return result


def _about_the_device(ratios: dict[str, float], model: str) -> list[Finding]:
    scaled = " and ".join(f"{ratio:.2g} in {precision}" for precision, ratio in ratios.items())
    message = (
        f"Times are estimates for the profiled device: this machine's, times {scaled}. Profile {model} "
        "there to confirm them."
    )
    return [Finding("estimated_latency", message)] if ratios else []
