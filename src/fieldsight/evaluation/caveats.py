"""What an evaluation's figures cannot say, and why."""

from fieldsight.evaluation.results import Evaluation
from fieldsight.findings import Finding, counted, some_of
from fieldsight.stats.bounds import trials_needed

FEW_GROUPS = trials_needed(0.9)


def caveats(evaluation: Evaluation) -> list[Finding]:
    return [*_against_baseline(evaluation), *_undefined(evaluation), *_thin_classes(evaluation)]


def _against_baseline(evaluation: Evaluation) -> list[Finding]:
    accuracy, recall = evaluation.metrics.get("accuracy"), evaluation.metrics.get("macro_recall")
    present = sum(result.support > 0 for result in evaluation.per_class.values())
    if accuracy is None or recall is None or present < 2:
        return []
    if (accuracy.low or 0) > evaluation.baseline_accuracy or (recall.low or 0) > 1 / present:
        return []
    message = (
        "These images do not show that the model beats always answering the most common class, which is "
        f"right {evaluation.baseline_accuracy:.1%} of the time."
    )
    return [Finding("no_better_than_baseline", message)]


def _undefined(evaluation: Evaluation) -> list[Finding]:
    classes = evaluation.per_class
    absent = [name for name, result in classes.items() if not result.support]
    findings = []
    if absent:
        message = (
            f"Not evaluated, for no image has the label: {some_of(absent, 8)}. Recall is undefined there."
        )
        findings.append(Finding("class_not_evaluated", message))
    if evaluation.confusion is None:
        message = "Scores have no threshold, so there are no classes to count. Pass --validation to set one."
        findings.append(Finding("no_threshold", message))
    elif never := [
        name for name, result in classes.items() if result.support and result.precision.value is None
    ]:
        message = (
            f"Never predicted: {some_of(never, 8)}. Precision is undefined there, and macro precision "
            "leaves it out."
        )
        findings.append(Finding("undefined", message))
    reasons = {
        "auroc": "AUROC and average precision are undefined: they need images of at least two classes.",
        "false_alarm_rate": "The false-alarm rate is undefined: there are no good images.",
        "escape_rate": "The escape rate is undefined: there are no defects.",
        "auto_accuracy": "The accuracy of automatic decisions is undefined: every image goes to review.",
    }
    undefined = [name for name, figure in evaluation.metrics.items() if figure.value is None]
    return findings + [Finding("undefined", reasons[name]) for name in undefined if name in reasons]


def _thin_classes(evaluation: Evaluation) -> list[Finding]:
    thin = [
        f"{name} ({counted(result.support, 'image')}"
        + (f" in {counted(result.groups, 'group')})" if result.groups < result.support else ")")
        for name, result in evaluation.per_class.items()
        if 0 < result.groups < FEW_GROUPS
    ]
    if not thin:
        return []
    message = (
        f"Too few images to support a recall: {some_of(thin, 6)}. Read the interval, not the value. "
        f"Showing 90% takes {FEW_GROUPS} independent images of a class with no miss."
    )
    return [Finding("too_few_images", message)]
