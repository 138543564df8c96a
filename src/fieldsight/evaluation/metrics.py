"""Every figure that a set of predictions supports, all under the same resamples."""

from dataclasses import dataclass, field

import numpy as np

from fieldsight.arrays import Floats
from fieldsight.decision.fit_calibrator import SMALLEST_PROBABILITY
from fieldsight.evaluation.results import Curve, Metrics, ReliabilityBin
from fieldsight.parallel import map_ordered
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.stats.calibration import ECE_BINS, calibration_error, confidence_bins
from fieldsight.stats.estimates import PRECISION_BIAS, UNDEFINED, Figure, area, mean
from fieldsight.stats.ranking import Ranking, rank
from fieldsight.stats.resampling import Resampler
from fieldsight.stats.shares import f1_shares, share, shares

TOP = 5
CURVE_POINTS = 120
UNSEEN_COSTLY_GROUPS = 1.2  # a cost hangs on rare errors; with none allowed for, simulation covered 92%
ORDER = (
    *(
        "accuracy",
        "macro_recall",
        "macro_precision",
        "macro_f1",
        "top5_accuracy",
        "auroc",
        "average_precision",
    ),
    *("mean_confidence", "ece", "nll", "brier"),
    *("false_alarm_rate", "escape_rate", "review_rate", "auto_accuracy", "expected_cost"),
)
LOWER_IS_BETTER = ("ece", "nll", "brier", "false_alarm_rate", "escape_rate", "review_rate", "expected_cost")


@dataclass
class Measurement:
    overall: dict[str, Figure] = field(default_factory=dict)
    by_class: dict[str, list[Figure]] = field(default_factory=dict)
    curves: dict[int, Curve] = field(default_factory=dict)

    @property
    def metrics(self) -> Metrics:
        return {name: self.overall[name].estimate for name in ORDER if name in self.overall}


def measure(rows: LabelledPredictions, resampler: Resampler, costs: Floats | None = None) -> Measurement:
    found = Measurement()
    _measure_decisions(found, rows, resampler, costs)
    _measure_probabilities(found, rows, resampler)
    if rows.score is not None or rows.probabilities is not None:
        _measure_areas(found, rows, resampler)
    return found


def reliability(rows: LabelledPredictions, resampler: Resampler) -> list[ReliabilityBin]:
    if rows.confidence is None:
        return []
    bins = confidence_bins(rows.confidence)
    accuracy = shares(resampler, rows.truth == rows.choice, bins, ECE_BINS).figures()
    images, confidence = np.bincount(bins), np.bincount(bins, rows.confidence)
    return [
        ReliabilityBin(int(images[b]), confidence[b] / images[b], accuracy[b].estimate)
        for b in np.flatnonzero(images)
    ]


def _measure_decisions(
    found: Measurement, rows: LabelledPredictions, resampler: Resampler, costs: Floats | None
) -> None:
    if rows.choice is None:
        return
    classes, right = len(rows.classes), rows.choice == rows.truth
    recall = shares(resampler, right, rows.truth, classes)
    precision = shares(resampler, right, rows.choice, classes)
    f1 = f1_shares(resampler, rows.truth, rows.choice, recall, precision)
    found.overall["accuracy"] = share(resampler, right)
    for name, by_class in (("recall", recall), ("precision", precision), ("f1", f1)):
        found.by_class[name], found.overall[f"macro_{name}"] = by_class.figures(), by_class.macro()
    if rows.normal is not None:
        good, passed = rows.truth == rows.normal, rows.choice == rows.normal
        unseen = passed if rows.review is None else passed & ~rows.review
        found.overall["false_alarm_rate"] = share(resampler, ~passed, good)
        found.overall["escape_rate"] = share(resampler, unseen, ~good)
    if rows.review is not None:
        found.overall["review_rate"] = share(resampler, rows.review)
        found.overall["uncertain_rate"] = share(
            resampler, rows.review if rows.uncertain is None else rows.uncertain
        )
        found.overall["auto_accuracy"] = share(resampler, right, ~rows.review)
    if rows.confidence is not None:
        found.overall["mean_confidence"] = mean(resampler, rows.confidence, (0, 1))
        found.overall["ece"] = calibration_error(resampler, rows.confidence, right)
    if costs is not None:
        found.overall["expected_cost"] = mean(
            resampler, costs[rows.truth, rows.choice], (0, costs.max() or 1), UNSEEN_COSTLY_GROUPS
        )


def _measure_probabilities(found: Measurement, rows: LabelledPredictions, resampler: Resampler) -> None:
    if (probabilities := rows.probabilities) is None:
        return
    of_truth = probabilities[np.arange(len(rows)), rows.truth]
    loss = -np.log(np.clip(of_truth, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))
    found.overall["nll"] = mean(resampler, loss, (0, -np.log(SMALLEST_PROBABILITY)))
    squared = np.maximum(np.einsum("ij,ij->i", probabilities, probabilities) - 2 * of_truth + 1, 0)
    # As in scikit-learn, the score of two classes runs from 0 to 1, and that of more from 0 to 2.
    worst = 1 if len(rows.classes) == 2 else 2
    found.overall["brier"] = mean(resampler, squared * worst / 2, (0, worst))
    if len(rows.classes) > TOP:
        ahead = np.zeros(len(rows), np.int64)
        for label, column in enumerate(probabilities.T):  # a tie goes to the later class, as in scikit-learn
            ahead += (column > of_truth) | ((column == of_truth) & (label > rows.truth))
        found.overall["top5_accuracy"] = share(resampler, ahead < TOP)


def _measure_areas(found: Measurement, rows: LabelledPredictions, resampler: Resampler) -> None:
    classes = len(rows.classes)
    support = np.bincount(rows.truth, minlength=classes)
    labels = [int(label) for label in np.flatnonzero((support > 0) & (support < len(rows)))]
    if rows.score is not None:
        labels = [label for label in labels if label == rows.positive]
    found.by_class["auroc"], found.by_class["average_precision"] = (
        [UNDEFINED] * classes,
        [UNDEFINED] * classes,
    )
    found.overall["auroc"] = found.overall["average_precision"] = UNDEFINED
    if not labels:
        return

    def ranked(label: int) -> tuple[Floats, Floats, Curve]:
        scores = (
            rows.score
            if rows.score is not None
            else np.ascontiguousarray(np.asarray(rows.probabilities)[:, label])
        )
        ranking = rank(scores, rows.truth == label)
        influences = (ranking.auroc_influence, ranking.average_precision_influence)
        sums = np.column_stack([resampler.unit_sums(influence) for influence in influences])
        return np.array([ranking.auroc, ranking.average_precision]), sums, _curve(rows, label, ranking)

    values, unit_sums, curves = zip(*map_ordered(ranked, labels), strict=True)
    found.curves = dict(zip(labels, curves, strict=True))
    inside = resampler.groups_in(rows.truth, classes)[labels]
    outside = np.maximum(
        resampler.group_count - inside, resampler.groups_in(rows.truth, classes).sum() - inside
    )
    groups = np.minimum(inside, outside)
    for place, (name, bias) in enumerate((("auroc", 0), ("average_precision", PRECISION_BIAS))):
        areas = np.array([value[place] for value in values])
        deviations = resampler.resample(np.column_stack([sums[:, place] for sums in unit_sums]))
        for column, label in enumerate(labels):
            found.by_class[name][label] = area(
                areas[[column]], deviations[:, [column]], groups[[column]], bias
            )
        if classes == 2 and rows.positive is not None:
            found.overall[name] = found.by_class[name][rows.positive]
        else:
            found.overall[name] = area(areas, deviations, groups, bias)


def _curve(rows: LabelledPredictions, label: int, ranking: Ranking) -> Curve:
    """The corners of the curves, from the highest threshold down, thinned for drawing."""
    true, false, tied = (
        c[::-1] for c in (ranking.true_positives, ranking.false_positives, ranking.tied_negatives)
    )
    positives = int(true[-1])
    negatives = len(rows) - positives
    kept = np.unique(np.linspace(0, len(true) - 1, CURVE_POINTS).astype(int))
    hits = np.append(np.column_stack([np.append(0, true)[kept], true[kept]]), positives)
    alarms = np.append(np.column_stack([(false - tied)[kept], false[kept]]), negatives)
    precision = np.where(
        hits + alarms > 0, hits / np.maximum(hits + alarms, 1), true[0] / (true[0] + false[0])
    )
    chosen = None
    if rows.choice is not None and (flagged := rows.choice == label).any():
        caught, raised = int(np.count_nonzero(rows.truth[flagged] == label)), int(flagged.sum())
        chosen = ((raised - caught) / negatives, caught / positives, caught / raised)
    points = (np.round(series, 6).tolist() for series in (alarms / negatives, hits / positives, precision))
    return Curve(rows.classes[label], next(points), next(points), next(points), chosen)
