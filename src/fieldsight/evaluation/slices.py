"""The figures for each value of a metadata column, and which gaps are more than noise."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from fieldsight.arrays import Floats, Ints
from fieldsight.errors import FieldsightError
from fieldsight.evaluation.metrics import measure
from fieldsight.evaluation.results import Metrics, Slice
from fieldsight.findings import Finding, counted
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.bounds import ALPHA, Z, fisher_p_value, holm
from fieldsight.stats.resampling import Resampler
from fieldsight.tables.categories import conditions

MAX_SLICES = 1000


def evaluate_slices(
    rows: LabelledPredictions, overall: Metrics, costs: Floats | None, resamples: int, seed: int
) -> tuple[list[Slice], list[Finding]]:
    """Worst first, by accuracy or, for scores without a threshold, by AUROC."""
    headline = "accuracy" if rows.choice is not None else "auroc"
    correlation = _correlation_within_groups(rows) if rows.metadata else 0.0
    slices = []
    for column, value, members in _members(rows):
        part = replace(rows, ids=None, metadata={}).take(members)
        resampler = Resampler(part.groups, resamples, seed)
        metrics = measure(part, resampler, costs).metrics
        p_value = _gap_p_value(rows, members, correlation, metrics, overall)
        slices.append(Slice(column, value, len(members), resampler.group_count, metrics, p_value, False))
    tested = [place for place, part in enumerate(slices) if part.p_value is not None]
    for place, adjusted in zip(
        tested, holm(np.array([slices[place].p_value for place in tested], float)), strict=True
    ):
        slices[place] = replace(slices[place], p_value=float(adjusted), significant=bool(adjusted < ALPHA))
    slices.sort(key=lambda part: np.inf if (value := part.metrics[headline].value) is None else value)
    findings = [
        Finding(
            "weak_slice",
            f"Where {part.column} is {part.value} ({counted(part.images, 'image')}), {headline} is "
            f"{part.metrics[headline]} against {overall[headline].value:.3f} overall. That gap is more than "
            f"noise, allowing for {counted(len(tested), 'slice')}. Collect more images of this kind.",
        )
        for part in slices
        if part.significant and (part.metrics[headline].value or 0) < (overall[headline].value or 0)
    ]
    return slices, findings


def _members(rows: LabelledPredictions) -> Iterator[tuple[str, str, Ints]]:
    for column, values in rows.metadata.items():
        found = conditions(values)
        if len(found.names) > MAX_SLICES:
            raise FieldsightError(
                f"--slice {column} has {len(found.names):,} values; the limit is {MAX_SLICES:,}. Slice by a "
                "coarser column."
            )
        ends = np.cumsum(np.bincount(found.codes, minlength=len(found.names)))
        for name, members in zip(
            found.names, np.split(np.argsort(found.codes, kind="stable"), ends[:-1]), strict=True
        ):
            if len(members):
                yield column, name, members


def _correlation_within_groups(rows: LabelledPredictions) -> float:
    """How much two images of one group tend to be right or wrong together, from 0 to 1."""
    sizes = np.bincount(rows.groups)
    pairs = float(sizes @ (sizes - 1))
    if rows.choice is None or not pairs:
        return 0.0
    residuals = (rows.choice == rows.truth) - np.mean(rows.choice == rows.truth)
    variance, sums = float(residuals.var()), np.bincount(rows.groups, residuals)
    if not variance:
        return 1.0
    # Few groups cannot show that they are loose, so one more counts as wholly alike.
    seen = np.clip(
        (sums @ sums * len(sizes) / max(len(sizes) - 1, 1) - residuals @ residuals) / pairs / variance, 0, 1
    )
    return float((seen * len(sizes) + 1) / (len(sizes) + 1))


def _gap_p_value(
    rows: LabelledPredictions, members: Ints, correlation: float, metrics: Metrics, overall: Metrics
) -> float | None:
    if len(members) == len(rows):
        return None
    if rows.choice is None:
        part, whole = metrics["auroc"], overall["auroc"].value
        if part.value is None or part.low is None or part.high is None or whole is None:
            return None
        error = max(part.high - part.value if part.value < whole else part.value - part.low, 1e-12) / Z
        return float(2 * special.ndtr(-abs(part.value - whole) / error))
    inside = np.zeros(len(rows), bool)
    inside[members] = True
    counts = []
    for side in (inside, ~inside):
        sizes = np.bincount(rows.groups[side])
        trials = sizes.sum() / (1 + correlation * (sizes @ sizes / sizes.sum() - 1))
        counts += [round(np.mean(rows.choice[side] == rows.truth[side]) * round(trials)), round(trials)]
    return fisher_p_value(*counts)
