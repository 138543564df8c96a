"""What a folder's layout or a table says about its images."""

from collections.abc import Mapping
from pathlib import PurePosixPath

import numpy as np
import polars as pl

from fieldsight.dataset.dataset import ASIDE, RETIRED, TEST, TRAIN, VALIDATION, Dataset
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, about_images
from fieldsight.names import NORMAL_NAMES, name_key
from fieldsight.paths import file_versions, is_folder, joined, located, parent
from fieldsight.tables.categories import categorise
from fieldsight.tables.read import read_table
from fieldsight.tables.table import Table, as_text

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def label_by_folders(top: str, images: Dataset) -> tuple[Dataset, list[Finding]]:
    """Take split, label and the `folder` column from each image's place. Masks are gone by now."""
    places = [PurePosixPath(name).parts[:-1] for name in images["name"]]
    tops = {name_key(place[0]) for place in places if place}
    # "train" beside "car" is a class, unless classes lie below it.
    has_splits = bool(tops) and (
        tops <= SPLIT_NAMES.keys()
        or any(len(place) > 1 and SPLIT_NAMES.get(name_key(place[0])) == TRAIN for place in places)
    )
    splits = [SPLIT_NAMES.get(name_key(place[0])) if has_splits and place else None for place in places]
    below = [place[1:] if split else place for place, split in zip(places, splits, strict=True)]
    named_good = name_key(top) in NORMAL_NAMES
    if named_good or not any(below):
        labels: list[str | None] = [top if named_good else NORMAL_NAMES[0]] * len(places)
    else:
        labels = [
            place[0] if place and (split or not has_splits) else None
            for place, split in zip(below, splits, strict=True)
        ]
        below = [place[1:] for place in below]
    deeper = ["/".join(place) or None for place in below]
    labelled = Dataset.of(
        {**images.frame.to_dict(), "label": labels, "stated_split": splits},
        {"folder": deeper} if any(deeper) else {},
    )
    advice = "They are left out; move them into a class's folder" + (
        " under train, val or test." if has_splits else "."
    )
    unlabelled = labelled.ids(labelled.frame["label"].is_null().to_numpy())
    return labelled, about_images("unlabelled", "outside any class folder", unlabelled, advice)


def list_table(file: str, root: str | None, column: Mapping[str, str]) -> tuple[Dataset, list[Finding]]:
    table = read_table(file, expected=("path", "label"), column=column)
    start = located(root or parent(located(file)))
    if not is_folder(start):
        raise FieldsightError(
            f"--root {root} is not a folder. Give the folder where the table's paths start."
        )
    names = _typed_paths(table, "path")
    table.refuse(names.is_null().to_numpy(), "the path is empty. Fill it in, or delete the row.")
    labels = table.filled_text("label")
    paths = _existing(table, names, start)
    masks = (
        _existing(table, _typed_paths(table, "mask"), start) if table.find("mask") else [None] * len(table)
    )
    own = {table.find(name) for name in ("path", "label", "split", "mask")}
    metadata = {
        values.name: text
        for values in table.frame
        if values.name not in own and (text := as_text(values)).count()
    }
    listed = Dataset.of(
        {
            "id": names,
            "name": names,
            "path": paths,
            "label": labels,
            "mask": masks,
            "stated_split": _splits(table),
        },
        metadata,
    )
    return _without_repeats(table, listed)


def _typed_paths(table: Table, name: str) -> pl.Series:
    return table.text(name).str.replace_all("\\", "/", literal=True).str.strip_prefix("./")


def _existing(table: Table, names: pl.Series, start: str) -> list[str | None]:
    paths = [name and joined(start, name) for name in names]
    version = file_versions()
    missing = np.array([path is not None and not version(path) for path in paths])
    if missing.any():
        name = names[int(missing.argmax())]
        table.refuse(missing, f'no file "{name}". Paths start at {start}; --root changes that.')
    return paths


def _splits(table: Table) -> pl.Series:
    if not table.find("split"):
        return pl.Series([None] * len(table), dtype=pl.String)
    typed = table.text("split")
    splits = typed.str.to_lowercase().replace_strict(
        {**SPLIT_NAMES, ASIDE: ASIDE, RETIRED: ASIDE}, default=None
    )
    if (unknown := (splits.is_null() & typed.is_not_null()).to_numpy()).any():
        table.refuse(
            unknown, f'the split "{typed[int(unknown.argmax())]}" is none of train, validation and test.'
        )
    return splits


def _without_repeats(table: Table, listed: Dataset) -> tuple[Dataset, list[Finding]]:
    frame = listed.frame.with_columns(label=categorise(listed.frame["label"]).codes)
    for column in ("label", "stated_split"):
        differs = frame.select(pl.col(column).n_unique().over("path") > 1).to_series().to_numpy()
        if differs.any():
            name = listed.frame["name"][int(differs.argmax())]
            table.refuse(
                differs, f'"{name}" is listed with two {column.removeprefix("stated_")}s. Keep one row.'
            )
    first = frame["path"].is_first_distinct().to_numpy()
    return listed.take(first), about_images(
        "repeated_rows", "listed more than once, and used once", listed.ids(~first)
    )
