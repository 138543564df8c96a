"""The images that a model has seen, and keeping them out of any set that judges it."""

import io
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from fieldsight.arrays import Bools
from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.grouping import Grouping, Keys, find_ties, stated_keys
from fieldsight.dataset.reading import Surveyed, read_again
from fieldsight.dataset.splitting import under_two_labels
from fieldsight.findings import about_images
from fieldsight.project.project import Project
from fieldsight.runtime.card import Card, read_card
from fieldsight.runtime.folder import SEEN_FILE, parsing, read_stored
from fieldsight.stats.components import renumbered


def seen_table(images: Surveyed, keys: Keys, role: str) -> pl.DataFrame:
    """Hashes, labels and groups, with no pixel and no file name."""
    return pl.DataFrame(
        [
            pl.Series("role", [role] * len(keys), pl.String),
            images.dataset.frame["hash"],
            pl.Series("pixel_hash", images.records["pixel_hash"].astype("U32"), pl.String),
            pl.Series("keys", keys, pl.List(pl.String)),
            images.dataset.frame["label"],
            images.dataset.frame["group"],
            pl.Series("from_review", images.dataset.from_review, pl.Boolean),
        ]
    )


def read_seen(model: Path) -> pl.DataFrame:
    card, file = read_card(model), model / SEEN_FILE
    with parsing(file):
        seen = pl.read_parquet(read_stored(file, card.seen_sha256))
        seen.select("role", "hash", "pixel_hash", "keys", "label", "group", "novelty")
        seen.select("score" if card.is_detector else "logits")
    return seen


def packed_seen(seen: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    seen.unique(["role", "hash"], maintain_order=True).write_parquet(buffer)
    return buffer.getvalue()


def grouping_of(card: Card) -> Grouping:
    return Grouping(card.training.group_columns, card.training.group_pattern, card.training.infer_groups)


def was_seen(images: Surveyed, keys: Keys, seen: pl.DataFrame) -> Bools:
    """The same file, the same pixels, or the same stated group."""
    known = set(seen["keys"].explode().drop_nulls())
    return (
        images.dataset.frame["hash"].is_in(seen["hash"].implode()).to_numpy()
        | np.isin(images.records["pixel_hash"], np.array(seen["pixel_hash"].to_list(), "S32"))
        | np.array([not known.isdisjoint(found) for found in keys], bool)
    )


def without_seen(
    project: Project, images: Surveyed, grouping: Grouping, seen: pl.DataFrame, also: Collection[str] = ()
) -> Surveyed:
    """Fresh DATA in groups, less every group that holds a seen image or one of the `also` hashes.

    Copies and further shots of seen images are found too, where the project still has those images.
    """
    keys, findings = stated_keys(images.dataset, grouping, strict=False)
    barred = was_seen(images, keys, seen) | images.dataset.frame["hash"].is_in(list(also)).to_numpy()
    stored = project.dataset()
    stored = stored.take(stored.frame["hash"].is_in([*seen["hash"], *also]).to_numpy())
    cache = project.cache if len(stored) else None
    earlier = read_again(stored, cache, project.settings().max_megapixels)
    records = np.concatenate([images.records, earlier.records])
    every_key = keys + stated_keys(earlier.dataset, grouping, strict=False)[0]
    groups = find_ties(records, every_key, infer=grouping.infer, cache=cache).groups(len(records))
    own = groups[: len(keys)]
    barred = np.isin(own, np.concatenate([own[barred], groups[len(keys) :]]))
    dataset: Dataset = images.dataset.with_columns(group=renumbered(own))
    disputed = under_two_labels(dataset) & ~barred
    what = "the model has seen" + (" or that is sealed for the test" if also else "")
    findings += about_images(
        "already_seen",
        f"left out, as each is one that {what}, or shares a group with one",
        dataset.ids(barred),
    )
    findings += about_images(
        "two_labels", "left out, as the same file stands under two labels", dataset.ids(disputed)
    )
    return replace(images, dataset=dataset, findings=[*images.findings, *findings]).keep(~barred & ~disputed)
