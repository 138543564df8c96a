"""The links that tie images into groups: stated by the user, or found in the pixels."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldsight.arrays import Bools, Ints
from fieldsight.cache import Cache
from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.lookalikes import find_links
from fieldsight.findings import Finding, about_images
from fieldsight.images.signature import SignatureList
from fieldsight.progress import announce
from fieldsight.stats.components import components, links_within, renumbered
from fieldsight.tables.grouping import folded, pattern_groups
from fieldsight.tables.table import column_key, find_column

CACHE_NAME = "links-1"  # a new name whenever the search for look-alikes changes
MAX_CHAINED_SHARE = 0.15  # a larger group would not fit into validation

Keys = list[list[str]]  # each row's stated groups, as "column=value"


@dataclass(frozen=True)
class Grouping:
    columns: tuple[str, ...] = ()
    pattern: str | None = None
    infer: bool = True

    def describe(self) -> str:
        options = [f"--group {name}" for name in self.columns] + [f'--group-pattern "{self.pattern}"'] * bool(
            self.pattern
        )
        return " ".join(options)


@dataclass(frozen=True)
class Ties:
    """What ties rows together, from the firmest kind to the loosest. Each is (m, 2)."""

    memberships: Ints  # a row, and a stated group that it is in
    contents: Ints  # a row, and a number that all rows with its pixels share
    copies: Ints  # two rows that are one photo, edited
    shots: Ints  # two rows that are one object or scene, photographed again
    doubtful: Ints  # two rows whose resemblance is reported, but ties nothing

    @property
    def stated(self) -> Ints:
        return self.memberships[:, 0][links_within(self.memberships[:, 1])]

    @property
    def identical(self) -> Ints:
        return self.contents[:, 0][links_within(self.contents[:, 1])]

    @property
    def firm(self) -> list[Ints]:
        return [self.stated, self.identical, self.copies]

    @property
    def every(self) -> list[Ints]:
        return [*self.firm, self.shots]

    def groups(self, rows: int) -> Ints:
        return components(rows, self.every)

    def among(self, rows: Bools) -> "Ties":
        """As if the other rows did not exist. Members of a group stay tied, whichever of them are left."""
        return Ties(
            *(members[rows[members[:, 0]]] for members in (self.memberships, self.contents)),
            *(pairs[rows[pairs].all(axis=1)] for pairs in (self.copies, self.shots, self.doubtful)),
        )


def stated_keys(dataset: Dataset, grouping: Grouping, *, strict: bool = True) -> tuple[Keys, list[Finding]]:
    """Unless `strict`, a column that the data lacks or a pattern that matches nothing states no group."""
    columns = {
        column_key(name): dataset.metadata_column(name, "--group")[1]
        for name in grouping.columns
        if strict or find_column(name, dataset.metadata)
    }
    if grouping.pattern is not None:
        columns["pattern"] = pattern_groups(dataset["name"], grouping.pattern, strict=strict)
    named = [(f"{name}=" + folded(values)).to_list() for name, values in columns.items()]
    keys = [[key for values in named if (key := values[row])] for row in range(len(dataset))]
    if not grouping.describe():
        return keys, []
    lacking = dataset.ids(np.array([not found for found in keys], bool))
    advice = "Only their pixels can tie them to others; fill in their group to be sure."
    return keys, about_images("no_group", f"with no group under {grouping.describe()}", lacking, advice)


def find_ties(records: NDArray[Any], keys: Keys, *, infer: bool, cache: Path | None) -> Ties:
    owners = np.repeat(np.arange(len(keys)), [len(found) for found in keys])
    flat = pl.Series([key for found in keys for key in found], dtype=pl.String)
    memberships = np.column_stack([owners, flat.rank("dense").cast(pl.Int64).to_numpy()])
    pixels = renumbered(records["pixel_hash"])
    none: Ints = np.empty((0, 2), np.int64)
    copies, shots = none, none
    if infer:
        copies, shots = _look_alikes(
            records, np.unique(pixels, return_index=True)[1], Cache(cache, CACHE_NAME)
        )
    ties = Ties(memberships, np.column_stack([np.arange(len(keys)), pixels]), copies, shots, none)
    return _without_chains(ties, len(keys)) if len(memberships) else ties


def _without_chains(ties: Ties, rows: int) -> Ties:
    """Stated groups can be large, so a few resemblances between them could swallow the set."""
    groups = ties.groups(rows)
    swollen = (np.bincount(groups) > MAX_CHAINED_SHARE * rows)[groups]
    return replace(
        ties, shots=ties.shots[~swollen[ties.shots[:, 0]]], doubtful=ties.shots[swollen[ties.shots[:, 0]]]
    )


def _look_alikes(records: NDArray[Any], distinct: Ints, cache: Cache) -> tuple[Ints, Ints]:
    """`distinct` is in the order of the content's hash, so names and listing order cannot matter."""
    key = hashlib.sha256(records["hash"][distinct].tobytes()).hexdigest()
    keys = [f"copies:{key}", f"shots:{key}"]
    found = [np.frombuffer(value, np.int64).reshape(-1, 2) for _, value in cache.read(keys)]
    if len(found) < len(keys):
        announce("Finding copies and repeated shots")
        chosen = records[distinct]
        links = find_links(SignatureList(chosen["signature"]), chosen["size"], chosen["time"])
        found = [links.copies, links.shots]
        cache.write(zip(keys, (pairs.astype(np.int64).tobytes() for pairs in found), strict=True))
    return distinct[found[0]], distinct[found[1]]
