"""Which method the training images allow."""

from collections.abc import Mapping
from typing import get_args

import numpy as np

from fieldsight.dataset.dataset import TRAIN, VALIDATION, Dataset
from fieldsight.errors import FieldsightError
from fieldsight.findings import counted, some_of
from fieldsight.methods.job import Job
from fieldsight.runtime.card import Method
from fieldsight.stats.bounds import trials_needed
from fieldsight.tables.categories import normal_position

METHODS: tuple[Method, ...] = get_args(Method)
FEWEST_DEFECTS = 5  # groups in train: one for each of a classifier's folds
FEWEST_GOOD = 8  # groups in train and validation, which ten in all leave
GOOD_TO_PREFER = 20  # groups in train, below which a detector is no better bet than a classifier


def choose_method(
    dataset: Dataset, asked: Method | None, normal: str | None
) -> tuple[Method, str | None, str]:
    """The method, the good class, and why."""
    train = dataset.part(TRAIN)
    labels = train.labels()
    at = normal_position(normal, labels.names)
    if at is None and len(labels.names) == 1 and asked not in (None, "classifier"):
        at = 0
    name = None if at is None else labels.names[at]
    good, defects = (len(np.unique(train.groups[rows])) for rows in (labels.codes == at, labels.codes != at))
    few = at is not None and (not defects or (defects < FEWEST_DEFECTS and good >= GOOD_TO_PREFER))
    method = asked or ("patchcore" if few else "classifier")
    if method == "classifier":
        if len(labels.names) < 2:
            raise FieldsightError(
                f'Training has one class only, "{labels.names[0]}" ({counted(len(train), "image")}). A '
                "classifier needs two, and with one neither recall nor precision can be measured. Give a "
                "subfolder, or a label, for each class. If these are good parts, --method patchcore fits a "
                "detector and measures its false alarms."
            )
        return method, name, f"training has {counted(len(labels.names), 'class')} to learn from"
    if name is None:
        raise FieldsightError(
            f"A detector learns from good parts. Pass --normal with one of: {some_of(labels.names, 12)}."
        )
    usable = dataset.take(
        (dataset.frame["label"] == name).to_numpy() & (dataset.is_in(TRAIN) | dataset.is_in(VALIDATION))
    )
    if good < FEWEST_GOOD // 2 or usable.frame["group"].n_unique() < FEWEST_GOOD:
        raise _too_few_good(len(usable), usable.frame["group"].n_unique())
    if asked:
        return method, name, "--method asked for it"
    return (
        method,
        name,
        f"training has defects in only {counted(defects, 'group')}, and a classifier needs {FEWEST_DEFECTS}"
        if defects
        else "training has only good images",
    )


def refuse_for_detector(job: Job, others: Mapping[str, object]) -> None:
    own = {
        "--imbalance": job.imbalance != "auto",
        "--precision": job.precision == "int8",
        "--prune": job.prune,
        "--robust": job.robust,
    }
    for option, given in (own | dict(others)).items():
        if given:
            raise FieldsightError(
                f"{option} is for classifiers, and this is a detector, which fit --latency makes faster. "
                "Leave it out, or pass --method classifier."
            )


def _too_few_good(images: int, groups: int) -> FieldsightError:
    return FieldsightError(
        f"There are too few good images: {images} in {counted(groups, 'group')} outside the test set. A "
        "detector needs at least 10 different good parts in all, and about "
        f"{round(trials_needed(0.95) / 0.8)} to certify 5% false alarms."
    )
