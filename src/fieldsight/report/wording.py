"""An evaluation in plain words, for the terminal and for pages."""

from fieldsight.evaluation.results import Evaluation, PromiseResult
from fieldsight.findings import counted
from fieldsight.predictions.decisions import ANOMALOUS
from fieldsight.stats.estimates import Estimate

METRIC_NAMES = {
    "accuracy": "accuracy",
    "macro_recall": "macro recall",
    "macro_precision": "macro precision",
    "macro_f1": "macro F1",
    "top5_accuracy": "top-5 accuracy",
    "auroc": "AUROC",
    "average_precision": "average precision",
    "pixel_auroc": "pixel AUROC",
    "aupro": "region overlap (AUPRO)",
    "mean_confidence": "mean confidence",
    "ece": "calibration error (ECE)",
    "nll": "log loss",
    "brier": "Brier score",
    "false_alarm_rate": "false alarms",
    "escape_rate": "defects passed as good",
    "review_rate": "sent to a person",
    "auto_accuracy": "accuracy when automatic",
    "expected_cost": "cost per image",
}


def percent(figure: Estimate) -> str:
    if figure.value is None:
        return "undefined"
    return f"{figure.value:.1%}" + ("" if figure.low is None else f" ({figure.low:.1%} to {figure.high:.1%})")


def verdict(evaluation: Evaluation) -> list[str]:
    """A few sentences, the most important first."""
    metrics = {name: figure for name, figure in evaluation.metrics.items() if figure.value is not None}
    sample = counted(evaluation.images, "image")
    if evaluation.groups < evaluation.images:
        sample += f" in {counted(evaluation.groups, 'group')}"
    sentences = (
        [_promise(result, evaluation.goal.set_here) for result in evaluation.goal.promises]
        if evaluation.goal
        else []
    )
    if evaluation.classes[1:] == [ANOMALOUS] and "accuracy" in metrics:
        sentences += _detections(evaluation, sample)
    elif "accuracy" in metrics:
        sentences.append(
            f"Right on {percent(metrics['accuracy'])} of {sample}; always answering the most common class "
            f"gives {evaluation.baseline_accuracy:.1%}."
        )
        recalls = {name: result.recall for name, result in evaluation.per_class.items() if result.support}
        weakest = min(recalls, key=lambda name: recalls[name].value or 0)
        if len(recalls) > 1 and recalls[weakest].value != 1:
            sentences.append(
                f'The weakest class is "{weakest}": {percent(recalls[weakest])} of it is recognised.'
            )
    elif "auroc" in metrics:
        sentences.append(
            f'Over {sample}, "{evaluation.positive}" scores higher than another image '
            f"{percent(metrics['auroc'])} of the time."
        )
    else:
        sentences.append(f"No figure is defined on these {sample}.")
    if "escape_rate" in metrics:
        sentences.append(f"{percent(metrics['escape_rate'])} of defects pass as good with nobody looking.")
    if "review_rate" in metrics and "auto_accuracy" in metrics:
        sentences.append(
            f"{metrics['review_rate'].value:.1%} of images go to a person; the rest are right "
            f"{percent(metrics['auto_accuracy'])} of the time."
        )
    return sentences + [
        f"If {100 * field.prevalence:.3g}% of images in the field are {field.label}, "
        f"{percent(field.precision)} of its alarms will be true."
        for field in evaluation.at_prevalence
    ]


def _detections(evaluation: Evaluation, sample: str) -> list[str]:
    recall, alarms = (
        evaluation.per_class[ANOMALOUS].recall,
        evaluation.metrics.get("false_alarm_rate", Estimate()),
    )
    found = [
        f"{percent(figure)} of {what}"
        for figure, what in ((recall, "the defects"), (alarms, "the good ones"))
        if figure.value is not None
    ]
    unknown = " With no defect among them, its recall is unknown." if recall.value is None else ""
    return [f"Of {sample}, it flags {' and '.join(found)}.{unknown}"]


def _promise(result: PromiseResult, set_here: bool) -> str:
    promise = result.promise
    if set_here:
        if promise.certified:
            return (
                f"It promises that {promise.claim(promise.target)}, on the evidence of "
                f"{counted(promise.groups, 'group')}."
            )
        return (
            f"The goal that {promise.claim(promise.target)} is not certified; "
            f"{counted(promise.groups, 'group')} show only that {promise.claim(promise.bound)}."
        )
    outcome = {True: "held", False: "did not hold", None: "could not be checked"}[result.met]
    kind = "promise" if promise.certified else "uncertified goal"
    return f"The {kind} that {promise.claim(promise.target)} {outcome}: {percent(result.measured)}."
