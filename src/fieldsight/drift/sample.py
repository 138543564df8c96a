"""How well a model does in the field, from the reviewed random sample alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.decision.goal import Promise
from fieldsight.drift.observations import Observations
from fieldsight.drift.signals import spent
from fieldsight.drift.watching import FALSE_ALARMS, WINDOWS
from fieldsight.evaluation.results import ReliabilityBin
from fieldsight.stats.bounds import exact_lower_bound, share_interval
from fieldsight.stats.calibration import confidence_bins
from fieldsight.stats.estimates import Estimate, estimate

Verdict = Literal["holds", "open", "doubtful", "broken"]


@dataclass(frozen=True)
class FieldPromise:
    claim: str
    target: float
    measured: Estimate
    images: int
    p_value: float  # that it still holds, allowing for all signals and looks
    # The 95% bound supports it; it says neither; it contradicts it; and does so beyond repeated looks.
    verdict: Verdict


@dataclass(frozen=True)
class FieldFigures:
    images: int  # labelled, of the random sample
    waiting: int  # drawn, but not labelled yet
    metrics: dict[str, Estimate]
    recall: dict[str, Estimate]
    reliability: list[ReliabilityBin]
    promises: list[FieldPromise]


@dataclass(frozen=True)
class Sample:
    """The labelled part of the random sample, oldest first."""

    observations: Observations
    truth: Ints  # -1 for a class that the model lacks
    uncertain: Bools
    weights: Floats
    related: Bools  # (images, images): pairs that are twins, or of one group

    def share(self, hit: Bools, among: Bools) -> tuple[float, float]:
        """The weighted share, and its worth in independent images (Kish), with related ones as one."""
        weights = self.weights[among]
        if not len(weights):
            return np.nan, 0.0
        together = np.einsum("ij,j->i", self.related[among], self.weights * among)
        return float(weights @ hit[among] / weights.sum()), float(weights.sum() ** 2 / (weights @ together))

    def estimate(self, hit: Bools, among: Bools) -> Estimate:
        value, trials = self.share(hit, among)
        return estimate(value, *map(float, share_interval(value, trials))) if trials else Estimate()


def field_figures(
    sample: Sample,
    classes: tuple[str, ...],
    normal: int | None,
    promises: tuple[Promise, ...],
    *,
    waiting: int,
    complete: bool,
    budget: float,
) -> FieldFigures:
    """Unless the sample is `complete`, only the accuracy of automatic decisions is known."""
    found, truth = sample.observations, sample.truth
    right, auto, every = found["predicted"] == truth, ~found["review"], np.full(len(truth), complete)
    cells = {"accuracy": (right, every), "auto_accuracy": (right, auto), "review": (sample.uncertain, every)}
    if normal is not None:
        passed = found["predicted"] == normal
        cells["catch"] = ~(passed & auto), every & (truth != normal)
        cells["false_alarms"] = ~passed, every & (truth == normal)
    by_class = {name: (right, every & (truth == label)) for label, name in enumerate(classes)}
    metrics = {name: sample.estimate(*cells[name]) for name in ("accuracy", "auto_accuracy")}
    if normal is not None:
        metrics["false_alarm_rate"] = sample.estimate(*cells["false_alarms"])
        metrics["escape_rate"] = sample.estimate(~cells["catch"][0], cells["catch"][1])
    reliability: list[ReliabilityBin] = []
    if complete and np.isfinite(found["confidence"]).all():
        reliability, calibration = _calibration(sample, right)
        metrics |= calibration
    return FieldFigures(
        len(truth),
        waiting,
        metrics,
        {name: sample.estimate(*cell) for name, cell in by_class.items()},
        reliability,
        [
            _judged(promise, sample, hit, among, budget / len(promises))
            for promise in promises
            for hit, among in [cells[promise.kind] if promise.label is None else by_class[promise.label]]
        ],
    )


def _calibration(sample: Sample, right: Bools) -> tuple[list[ReliabilityBin], dict[str, Estimate]]:
    confidence, weights = sample.observations["confidence"].astype(float), sample.weights
    codes = confidence_bins(confidence)
    members = [codes == code for code in np.unique(codes)]
    bins = [
        ReliabilityBin(
            int(rows.sum()),
            float(np.average(confidence[rows], weights=weights[rows])),
            sample.estimate(right, rows),
        )
        for rows in members
    ]
    shares = np.array([weights[rows].sum() for rows in members]) / weights.sum()
    stated = np.array([found.confidence for found in bins])
    ends = np.array([(b.accuracy.value, b.accuracy.low, b.accuracy.high) for b in bins], float).T - stated
    # Each bin at the nearest and at the farthest point of its own interval, which errs on the wide side.
    ece = np.abs([ends[0], np.clip(0, ends[1], ends[2]), np.maximum(-ends[1], ends[2])]) @ shares
    mean, accuracy = float(shares @ stated), sample.estimate(right, np.ones(len(right), bool))
    over = mean - np.array([accuracy.value, accuracy.high, accuracy.low], float)
    return bins, {"overconfidence": estimate(*over), "ece": estimate(*ece)}


def _judged(promise: Promise, sample: Sample, hit: Bools, among: Bools, budget: float) -> FieldPromise:
    """On all labels, and on the latest few, so that a long good past cannot hide a recent failure."""
    claim, count = promise.claim(promise.target), int(among.sum())
    if not count:
        return FieldPromise(claim, promise.target, Estimate(), 0, 1.0, "open")
    floor = 1 - promise.target if promise.is_ceiling else promise.target
    sizes = sorted({min(size, count) for size in (*WINDOWS, count)})
    windows = [among & (np.cumsum(among) > count - size) for size in sizes]
    shares = [sample.share(hit != promise.is_ceiling, window) for window in windows]
    # The binomial's lower tail, for counts that need not be whole.
    chances = [
        1.0 if kept >= floor else float(special.betainc(trials * (1 - kept), trials * kept + 1, 1 - floor))
        for kept, trials in shares
    ]
    chance = min(chances) * len(chances)
    p_value = min(1.0, chance / (budget * spent(count)))
    verdict: Verdict = "holds" if exact_lower_bound(np.prod(shares[-1]), shares[-1][1]) >= floor else "open"
    if chance < FALSE_ALARMS:
        verdict, among = "broken" if p_value < FALSE_ALARMS else "doubtful", windows[int(np.argmin(chances))]
    return FieldPromise(
        claim, promise.target, sample.estimate(hit, among), int(among.sum()), p_value, verdict
    )
