"""Labels that out-of-sample probabilities contradict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fieldsight.findings import Finding, counted, some_of
from fieldsight.predictions.labelled import LabelledPredictions


@dataclass(frozen=True)
class LabelIssue:
    id: str
    path: str | None
    label: str
    suggested: str
    score: float  # the suggested class's probability less the label's: near 1 is very likely wrong


def rank_labels(
    rows: LabelledPredictions, paths: Sequence[str | None]
) -> tuple[list[LabelIssue], list[Finding]]:
    """Every image whose label is not the most probable class, worst first."""
    assert rows.probabilities is not None
    everyone = np.arange(len(rows))
    suggested = rows.probabilities.argmax(axis=1)
    margins = rows.probabilities[everyone, suggested] - rows.probabilities[everyone, rows.truth]
    # A model that never answers a class would make every one of its labels look wrong.
    dead = np.setdiff1d(rows.truth, suggested)
    doubted = np.flatnonzero((margins > 0) & ~np.isin(rows.truth, dead))
    doubted = doubted[np.argsort(-margins[doubted], kind="stable")]
    issues = [
        LabelIssue(
            name, paths[row], rows.classes[rows.truth[row]], rows.classes[suggested[row]], float(margins[row])
        )
        for row, name in zip(doubted.tolist(), rows.ids_of(doubted), strict=True)
    ]
    findings = []
    if issues:
        strong = sum(issue.score > 0.8 for issue in issues)
        message = (
            f"The model disagrees with {counted(len(issues), 'label')}, and strongly with {strong:,}, first "
            f"{some_of(issue.id for issue in issues)}. It errs too: check from the top, then run fieldsight "
            "relabel."
        )
        findings.append(Finding("label_issues", message))
    if len(dead):
        names = some_of((rows.classes[label] for label in dead), 8)
        findings.append(
            Finding(
                "not_assessable",
                f"Not assessable: {names}. The model never predicts it, so it cannot judge those labels.",
            )
        )
    return issues, findings
