"""What joins one fit without joining the project: rendered images, unlabelled ones, and a teacher."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fieldsight.dataset.dataset import FROM_REVIEW, TRAIN, Dataset
from fieldsight.dataset.grouping import find_ties
from fieldsight.dataset.reading import Source, Surveyed, read_again, read_source, require_images
from fieldsight.errors import FieldsightError
from fieldsight.findings import about_images, some_of
from fieldsight.images.formats import image_files
from fieldsight.methods.teacher import Lessons
from fieldsight.paths import StrPath, is_folder, located
from fieldsight.project.intake import Intake
from fieldsight.project.models import model_folder
from fieldsight.project.project import Project
from fieldsight.project.seen import read_seen
from fieldsight.runtime.folder import CARD_FILE
from fieldsight.runtime.model import Model, load
from fieldsight.tables.categories import MISSING, positions


def with_synthetic(train: Surveyed, folder: StrPath, intake: Intake, project: Project) -> Surveyed:
    """Like reviewed images, these show nothing about how common a class is, and no figure rests on them."""
    source = Source(located(folder))
    images = read_source(source, project.cache, intake.state.settings.max_megapixels)
    require_images(images, f"--synthetic {folder}")
    classes, labels = train.dataset.labels().names, images.dataset["label"]
    if not any("/" in name for name in images.dataset["name"]) and is_folder(folder):
        labels = [source.name] * len(labels)
    found = positions(labels, classes)
    if MISSING in found:
        raise FieldsightError(
            f'--synthetic: "{labels[found.index(MISSING)]}" is not a class in train. Put the images in '
            f"subfolders named {some_of(classes, 12)}."
        )
    dataset = images.dataset.with_columns(
        id=[f"synthetic/{name}" for name in images.dataset["name"]],
        label=[classes[at] for at in found],
        source=[FROM_REVIEW] * len(found),
        split=[TRAIN] * len(found),
    )
    images = _apart_from_held_out(replace(images, dataset=dataset), intake, project)
    return Surveyed(
        Dataset.joined([train.dataset, images.dataset]),
        np.concatenate([train.records, images.records]),
        findings=images.all_findings(),
    )


def lessons_from(
    teacher: StrPath, unlabelled: StrPath | None, intake: Intake, project: Project
) -> tuple[Lessons, Surveyed | None]:
    ids = [spelling for entry in project.entries() for spelling in (entry.id, entry.id.split("-")[0])]
    is_model = str(teacher) in ids or Path(teacher, CARD_FILE).exists()
    chosen = _honest_teacher(model_folder(project.folder, teacher), intake) if is_model else str(teacher)
    if unlabelled is None:
        return Lessons(chosen), None
    paths = list(image_files(located(unlabelled))) if is_folder(unlabelled) else []
    images = read_again(
        Dataset.of({"id": paths, "path": paths}, {}), project.cache, intake.state.settings.max_megapixels
    )
    require_images(images, f"--unlabelled {unlabelled}")
    images = _apart_from_held_out(images, intake, project)
    return Lessons(chosen, images.dataset), images


def _honest_teacher(folder: Path, intake: Intake) -> Model:
    teacher, dataset = load(folder), intake.state.dataset
    classes = dataset.part(TRAIN).labels().names
    if teacher.card.classes != classes:
        raise FieldsightError(
            f"--distil: {teacher.id} knows {some_of(teacher.classes, 8)}, but train has "
            f"{some_of(classes, 8)}."
        )
    held_out = dataset.take(~dataset.is_in(TRAIN))["hash"]
    if leaked := set(read_seen(folder).filter(role=TRAIN)["hash"]).intersection(held_out):
        raise FieldsightError(
            f"--distil: {teacher.id} was trained on {len(leaked):,} images that are now held out, and would "
            "pass on their labels. Take a teacher that was fitted on this split."
        )
    return teacher


def _apart_from_held_out(images: Surveyed, intake: Intake, project: Project) -> Surveyed:
    """Without the copies and further shots of held-out images. Those of training images join their groups."""
    known = intake.images.dataset
    records = np.concatenate([intake.images.records, images.records])
    ties = find_ties(
        records,
        [*intake.keys, *([] for _ in images.records)],
        infer=intake.state.settings.grouping.infer,
        cache=project.cache,
    )
    old, new = np.split(ties.groups(len(records)), [len(known)])
    barred = np.isin(new, old[~known.is_in(TRAIN)])
    group_of = known.groups.max() + 1 + np.arange(len(records))
    group_of[old] = known.groups
    findings = about_images(
        "derived_from_held_out",
        "left out, as each looks like one that is held out",
        images.dataset.ids(barred),
    )
    return replace(
        images,
        dataset=images.dataset.with_columns(group=group_of[new]),
        findings=[*images.findings, *findings],
    ).keep(~barred)
