import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl

from fieldsight.auditing.labels import LabelIssue, rank_labels
from fieldsight.auditing.noise import estimate_noise, write_sample
from fieldsight.auditing.results import Audit
from fieldsight.cluster import spreading
from fieldsight.dataset.dataset import RETIRED, TEST, Dataset
from fieldsight.errors import FieldsightError, check_seed
from fieldsight.evaluation.judge import as_given
from fieldsight.findings import Finding, counted
from fieldsight.paths import StrPath, shown
from fieldsight.predictions.from_table import TableOptions, open_predictions, parse_predictions
from fieldsight.project.models import DEFAULT_PROJECT
from fieldsight.project.project import Project
from fieldsight.report.pages import audit_page
from fieldsight.storage import output_file, write_text
from fieldsight.tables.formats import KINDS
from fieldsight.tables.read import TableSource
from fieldsight.workflows.inspection import inspect_data
from fieldsight.workflows.options import DataOptions, source_of

REPORT_OUTSIDE_PROJECT = "fieldsight-audit.html"
DEFAULT_SAMPLE_FILE = "review-sample.csv"


@spreading
def audit(
    data: StrPath | None = None,
    *,
    project: StrPath = DEFAULT_PROJECT,
    predictions: TableSource = None,
    quick: bool = False,
    sample: int | None = None,
    output: StrPath | None = None,
    answers: TableSource = None,
    report: StrPath | None = None,
    seed: int = 0,
    ray: str | None = None,
    **options: Unpack[DataOptions],
) -> Audit:
    """Find duplicates, unfit images, gaps, shortcuts and doubtful labels. No image, label or split changes.

    `sample` draws that many images for a person to check, into `output`; `answers` reads them back.
    """
    check_seed(seed)
    store = Project(project)
    page = None if report is None else output_file(report, (".html",), "--report")
    sample_file = _sample_file(sample, output)
    result, dataset = Audit(), None
    if data is not None or sample_file or (predictions is None and answers is None):
        inspection = inspect_data(
            store, source_of(data, options), options, seed, use_network=not quick and predictions is None
        )
        result, dataset = inspection.audit, inspection.dataset
        page = page or (
            store.reports / "audit.html" if inspection.in_project else Path(REPORT_OUTSIDE_PROJECT)
        )
    findings = list(result.findings)
    if predictions is not None:
        column = options.get("column") if data is None else None
        images, issues, found = _rank_table(predictions, TableOptions(column), store.dataset(), dataset)
        result = replace(result, images=result.images or images, label_issues=issues)
        findings += found
    if answers is not None:
        noise, found = estimate_noise(answers, seed)
        result, findings = replace(result, noise=noise), [*found, *findings]
    if sample and sample_file and dataset:
        findings.insert(0, write_sample(dataset, sample, sample_file, seed))
    result = replace(result, findings=findings, report=shown(page) if page else None)
    if page:
        write_text(page, audit_page(result, dataset))
    return result


def _sample_file(sample: int | None, output: StrPath | None) -> Path | None:
    if sample is None:
        if output is not None:
            raise FieldsightError("-o names the file for --sample N. The page goes to --report FILE.")
        return None
    if sample < 1:
        raise FieldsightError(f"--sample takes a number of images, such as 100, not {sample}.")
    file = output_file(output or DEFAULT_SAMPLE_FILE, list(KINDS), "-o")
    if file.exists():
        raise FieldsightError(f"{file} exists, and may hold someone's answers. Pass -o with another name.")
    return file


def _rank_table(
    source: TableSource, options: TableOptions, stored: Dataset, audited: Dataset | None
) -> tuple[int, list[LabelIssue], list[Finding]]:
    table = open_predictions(source, options)
    parsed, findings = parse_predictions([table], options)
    rows = as_given(parsed[0])
    if rows.probabilities is None:
        raise FieldsightError(f"{table.name} needs prob.CLASS or logit.CLASS columns to rank labels by.")
    ids = rows.ids_of(np.arange(len(rows)))
    known = {
        name: shown(path)
        for part in (stored, audited)
        if part
        for name, path in zip(part["id"], part["path"], strict=True)
    }
    typed = table.text("path").to_list() if table.find("path") else [None] * len(ids)
    paths = [known.get(name) or known.get(path) or path for name, path in zip(ids, typed, strict=True)]
    sealed = {
        os.path.realpath(path) for path in stored.take(stored.is_in(TEST) | stored.is_in(RETIRED))["path"]
    }
    kept = np.flatnonzero([not (sealed and path and os.path.realpath(path) in sealed) for path in paths])
    if len(kept) < len(ids):
        findings.append(
            Finding(
                "sealed_left_alone",
                f"{counted(len(ids) - len(kept), 'row')} of the sealed split left unranked.",
            )
        )
    issues, found = rank_labels(replace(rows, ids=pl.Series(ids)).take(kept), [paths[row] for row in kept])
    return len(ids), issues, [*findings, *found]
