"""Paired differences between two models on the same images."""

import math
from dataclasses import dataclass, field

from fieldsight.evaluation.judge import Judging
from fieldsight.evaluation.metrics import LOWER_IS_BETTER, measure
from fieldsight.evaluation.results import Metrics
from fieldsight.findings import Finding
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.estimates import difference
from fieldsight.stats.resampling import Resampler

UNBOUNDED = ("nll", "brier", "expected_cost")  # the other figures lie from 0 to 1


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    images: int
    groups: int
    verdict: str
    differences: Metrics  # B minus A
    metrics_a: Metrics
    metrics_b: Metrics
    looks: int | None = None
    findings: list[Finding] = field(default_factory=list)


def compare_rows(
    names: tuple[str, str], a: LabelledPredictions, b: LabelledPredictions, judging: Judging
) -> Comparison:
    """Both hold decisions or scores for the same images, in the same order."""
    resampler = Resampler(a.groups, judging.resamples, judging.seed)
    first, second = measure(a, resampler), measure(b, resampler)
    shared = [name for name in first.metrics if name in second.metrics]
    differences = {
        name: difference(first.overall[name], second.overall[name], math.inf if name in UNBOUNDED else 1)
        for name in shared
    }
    return Comparison(
        *names,
        len(a),
        resampler.group_count,
        _verdict(differences),
        differences,
        first.metrics,
        second.metrics,
    )


def _verdict(differences: Metrics) -> str:
    """Decided by one figure, fixed beforehand, so that a dozen figures do not give a dozen chances."""
    name = next(
        (n for n in ("macro_recall", "auroc") if n in differences and differences[n].value is not None), None
    )
    if name is None:
        return "A and B share no figure that these images define."
    gap = differences[name]
    figure = f"B minus A in {name.replace('_', ' ').replace('auroc', 'AUROC')} is {gap}"
    if not (winner := better(name, differences)):
        return f"No clear difference: {figure}, which could be chance."
    rival = "accuracy" in differences and better("accuracy", differences) not in (None, winner)
    return f"{winner} is better: {figure}." + (
        f" It gives up accuracy for this: {differences['accuracy']}." if rival else ""
    )


def better(name: str, differences: Metrics) -> str | None:
    """Which model one figure's interval favours, if either."""
    gap = differences[name]
    if gap.low is None or gap.high is None or gap.low <= 0 <= gap.high or name == "mean_confidence":
        return None
    return "B" if (gap.low > 0) != (name in LOWER_IS_BETTER) else "A"
