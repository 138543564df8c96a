"""The look at the images that `audit` and `datasheet` share."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fieldsight.auditing.composition import class_balance, coverage, shortcuts
from fieldsight.auditing.duplicates import find_duplicates
from fieldsight.auditing.labels import LabelIssue, rank_labels
from fieldsight.auditing.quality import outlier_flags, quality_flags, quality_issues
from fieldsight.auditing.results import Audit
from fieldsight.cache import until_finished
from fieldsight.dataset.adequacy import group_findings
from fieldsight.dataset.dataset import RETIRED, TEST, Dataset
from fieldsight.dataset.group_hints import suggest_groups
from fieldsight.dataset.grouping import find_ties, stated_keys
from fieldsight.dataset.reading import Source, require_images
from fieldsight.findings import Finding, counted
from fieldsight.paths import shown
from fieldsight.project.intake import UnrelatedDataError, gather
from fieldsight.project.project import Project
from fieldsight.project.records import Settings
from fieldsight.workflows.options import DataOptions, settings_with

if TYPE_CHECKING:
    from fieldsight.methods.probe import Probe

LEAST_GROUPS = 3


@dataclass(frozen=True)
class Inspection:
    audit: Audit
    dataset: Dataset  # with groups, and with the sides that the project or the data gives
    in_project: bool
    probe: "Probe | None"


def inspect_data(
    project: Project, source: Source | None, options: DataOptions, seed: int, *, use_network: bool
) -> Inspection:
    """A run that was stopped goes on from the project's cache, or outside a project from one of its own."""
    with until_finished("audit", source) as scratch:
        return _inspect(project, source, options, seed, use_network, scratch)


def _inspect(
    project: Project, source: Source | None, options: DataOptions, seed: int, use_network: bool, scratch: Path
) -> Inspection:
    stored = project.settings()
    in_project = source is None or bool(project.sources())
    try:
        settings = settings_with(stored, options)
        images = gather(project if in_project else None, source, settings, cache=scratch).images
    except UnrelatedDataError:
        in_project, settings = False, settings_with(Settings(), options)
        images = gather(None, source, settings, cache=scratch).images
    require_images(images, "the data")
    cache = project.cache if in_project else scratch
    keys, findings = stated_keys(images.dataset, settings.grouping)
    ties = find_ties(images.records, keys, infer=settings.grouping.infer, cache=cache)
    groups = ties.groups(len(keys))
    placements = project.placements(stored.split_number)
    placed = [
        placements[content].side if content in placements else None for content in images.dataset["hash"]
    ]
    sides = [side or stated for side, stated in zip(placed, images.dataset["stated_split"], strict=True)]
    dataset = images.dataset.with_columns(
        group=groups, split=sides if in_project else images.dataset["stated_split"]
    )
    # A new image that will join a sealed group is as good as sealed.
    is_sealed = np.array([side in (TEST, RETIRED) for side in placed])
    unsealed = ~is_sealed & ~(
        np.array([side is None for side in placed]) & np.isin(groups, groups[is_sealed])
    )
    open_images = replace(images, dataset=dataset).keep(unsealed)

    duplicates, duplicate_findings = find_duplicates(dataset, ties)
    classes, balance_findings = class_balance(dataset)
    covered, coverage_findings = coverage(dataset)
    cues, shortcut_findings = shortcuts(open_images, seed)
    flags, probed = quality_flags(images.records), None
    issues, label_findings = list[LabelIssue](), list[Finding]()
    if use_network and len(np.unique(groups[unsealed])) >= LEAST_GROUPS:
        from fieldsight.methods.probe import probe

        probed = probe(open_images, cache, settings.max_megapixels, seed)
        flags["outlier"] = np.zeros(len(dataset), bool)
        flags["outlier"][unsealed] = outlier_flags(probed.distances)
        issues, label_findings = rank_labels(
            probed.rows, list(map(shown, open_images.dataset.take(probed.scored)["path"]))
        )
        label_findings += [*probed.findings, *_unjudged(open_images.dataset, probed, int((~unsealed).sum()))]
    elif use_network:
        label_findings = [
            Finding(
                "not_assessable",
                f"Labels and outliers cannot be judged with fewer than {LEAST_GROUPS} groups.",
            )
        ]
    quality, quality_findings = quality_issues(dataset, flags)
    findings = [
        *(*images.all_findings(), *duplicate_findings, *group_findings(dataset, ties), *findings),
        *(*suggest_groups(dataset, ties), *shortcut_findings, *label_findings, *quality_findings),
        *(*coverage_findings, *balance_findings),
    ]
    result = Audit(
        images=len(dataset),
        groups=int(groups.max()) + 1,
        classes=classes,
        duplicates=duplicates,
        label_issues=issues,
        quality=quality,
        unreadable=images.unreadable,
        coverage=covered,
        shortcuts=cues,
        findings=findings,
    )
    return Inspection(result, dataset, in_project, probed)


def _unjudged(images: Dataset, probed: "Probe", sealed: int) -> list[Finding]:
    findings = []
    if lone := sorted(set(images["label"]) - set(images.take(probed.scored)["label"])):
        findings.append(
            Finding("not_assessable", f"Not assessable: {', '.join(lone)}. All its images lie in one group.")
        )
    if sealed:
        findings.append(
            Finding("sealed_left_alone", f"{counted(sealed, 'sealed test image')} not shown to the network.")
        )
    return findings
