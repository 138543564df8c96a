"""The figures that show a model failing, and how far they fall."""

import math
from dataclasses import replace

import numpy as np

from fieldsight.evaluation.metrics import Measurement, measure
from fieldsight.evaluation.results import Metrics
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.estimates import Estimate, difference, estimate
from fieldsight.stats.resampling import Resampler
from fieldsight.stats.shares import share

FIGURES = (
    *("accuracy", "macro_recall", "auroc", "ece", "false_alarm_rate", "escape_rate"),
    *("review_rate", "unfamiliar_rate", "auto_accuracy", "wrong_auto_rate"),
)
FALLS_WHEN_WORSE = ("accuracy", "macro_recall", "auroc", "auto_accuracy")


def measured(rows: LabelledPredictions, resampler: Resampler) -> Measurement:
    """Of rows that a policy has decided."""
    # Ranking each of many classes would take most of the time, for a figure that decides nothing.
    found = measure(rows if len(rows.classes) == 2 else replace(rows, probabilities=None), resampler)
    assert rows.review is not None
    unfamiliar = rows.review if rows.uncertain is None else rows.review & ~rows.uncertain
    found.overall["unfamiliar_rate"] = share(resampler, unfamiliar)
    found.overall["wrong_auto_rate"] = share(resampler, (rows.choice != rows.truth) & ~rows.review)
    return found


def metrics(found: Measurement) -> Metrics:
    return {name: found.overall[name].estimate for name in FIGURES if name in found.overall}


def paired_drop(reference: Measurement, found: Measurement) -> Metrics:
    """Both are of the same images, under one resampler."""
    return {name: difference(found.overall[name], reference.overall[name]) for name in metrics(found)}


def unpaired_drop(reference: Metrics, found: Metrics) -> Metrics:
    """Between two sets of images, from each one's own interval (Newcombe, 1998; Zou and Donner, 2008)."""

    def drop(first: Estimate, second: Estimate) -> Estimate:
        (a, a_low, a_high), (b, b_low, b_high) = np.array(
            [[e.value, e.low, e.high] for e in (first, second)], float
        )
        return estimate(
            a - b, a - b - math.hypot(a - a_low, b_high - b), a - b + math.hypot(a_high - a, b - b_low)
        )

    return {name: drop(reference[name], found[name]) for name in found if name in reference}
