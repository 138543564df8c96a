"""What a split can and cannot measure."""

import numpy as np

from fieldsight.dataset.dataset import ASIDE, TEST, TRAIN, VALIDATION, Dataset, PartSize
from fieldsight.dataset.grouping import Grouping, Ties
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, counted, some_of
from fieldsight.stats.components import components

PARTS = (TRAIN, VALIDATION, TEST)


def part_sizes(dataset: Dataset) -> dict[str, PartSize]:
    parts = {side: dataset.part(side) for side in PARTS}
    return {side: PartSize(len(part), part.frame["group"].n_unique()) for side, part in parts.items()}


def class_counts(dataset: Dataset) -> dict[str, dict[str, int]]:
    """The images of each class in each part."""
    labels = dataset.labels()
    in_part = {
        side: np.bincount(labels.codes[dataset.is_in(side)], minlength=len(labels.names)) for side in PARTS
    }
    return {
        name: {side: int(in_part[side][label]) for side in PARTS} for label, name in enumerate(labels.names)
    }


def check_split(dataset: Dataset, ties: Ties, grouping: Grouping) -> list[Finding]:
    """Raise if a part is empty; otherwise name the classes that some part lacks."""
    if empty := [side for side, size in part_sizes(dataset).items() if not size.images]:
        raise FieldsightError(f"Nothing is left for {' or '.join(empty)}. {_cause(dataset, ties, grouping)}")
    labels = dataset.labels()
    findings = []
    for label, (name, counts) in enumerate(class_counts(dataset).items()):
        if not (lacking := [side for side in PARTS if not counts[side]]):
            continue
        members = dataset.take((labels.codes == label) & ~dataset.is_in(ASIDE))
        size = f"{counted(len(members), 'image')} in {counted(members.frame['group'].n_unique(), 'group')}"
        effect = {
            TRAIN: "A classifier cannot learn it, and will miss all of it.",
            TEST: "It is learned, but its recall cannot be tested.",
            VALIDATION: "It is learned and tested, but calibration never sees it.",
        }[TRAIN if TRAIN in lacking else lacking[-1]]
        message = f'"{name}" has {size}, and none in {" or ".join(lacking)}. {effect}'
        message += " It takes three groups to be in every part."
        findings.append(Finding("class_missing_from_split", message, tuple(members["id"][:100])))
    return findings


def group_findings(dataset: Dataset, ties: Ties) -> list[Finding]:
    """Say what the pixels added to the groups that the user stated."""
    stated, found = components(len(dataset), [ties.stated]), ties.groups(len(dataset))
    if stated.max() == found.max():
        return []
    sizes = np.bincount(components(len(dataset), [ties.identical, ties.copies, ties.shots]))
    sizes = sizes[sizes > 1]
    message = (
        f"{counted(int(sizes.sum()), 'image')} are copies or repeated shots, and fall into "
        f"{counted(len(sizes), 'group')} of up to {sizes.max()}. Groups stay whole, so that no figure is "
        "measured on a twin of a training image."
    )
    return [Finding("groups_inferred", message)]


def _cause(dataset: Dataset, ties: Ties, grouping: Grouping) -> str:
    rows = len(dataset)
    aside = int(dataset.is_in(ASIDE).sum())
    if aside > rows / 2:
        return (
            f"{aside:,} of {rows:,} images were set aside, as the same file under two labels or as twins of "
            f"held-out images: {some_of(dataset.part(ASIDE)['id'])}. Correct the labels, or supply no split."
        )
    stated, exact, every = (
        int(components(rows, links).max()) + 1
        for links in ([ties.stated], [ties.stated, ties.identical], ties.every)
    )
    need = "An honest test needs three groups of a class: one to train on, one to validate and one to test."
    if stated < rows and stated == every:
        return f"{grouping.describe()} leaves only {counted(stated, 'group')}. {need} Use a finer group."
    if every < exact:
        return (
            f"The {rows:,} images look like copies or repeated shots, and form only "
            f"{counted(every, 'group')}. {need} If they are different objects, pass --no-infer-groups."
        )
    copies = " Many files are identical." if exact < stated else ""
    return f"There are only {counted(rows, 'image')} in {counted(every, 'group')}.{copies} {need} Add images."
