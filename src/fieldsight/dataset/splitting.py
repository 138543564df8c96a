"""Train, validation and test, by group, growing from any split that is already stored."""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldsight.arrays import Bools, Ints
from fieldsight.dataset.dataset import ASIDE, RETIRED, SAMPLE, TEST, TRAIN, VALIDATION, Dataset
from fieldsight.dataset.grouping import Keys, Ties
from fieldsight.findings import Finding, about_images
from fieldsight.stats.components import components, renumbered
from fieldsight.stats.stratify import deal

HELD_OUT_SHARES = {TEST: 0.2, VALIDATION: 0.15}
SIDES = (TRAIN, VALIDATION, TEST, RETIRED)  # where a supplied split leaks, the later side keeps its image
FREE = ""

Sides = NDArray[Any]  # of text


@dataclass(frozen=True)
class Placement:
    """Where one content stands in a stored split. It is kept after the file is deleted."""

    side: str
    keys: tuple[str, ...]  # its stated groups and its id, through which later images can follow it


@dataclass(frozen=True)
class Split:
    dataset: Dataset  # with `split` and `group` filled in
    placements: dict[str, Placement]  # by content hash
    restarted: bool  # the stored split could not stand, so this one begins anew
    findings: list[Finding]


def split_dataset(
    dataset: Dataset,
    ties: Ties,
    keys: Keys,
    stored: Mapping[str, Placement],
    seed: int,
    fresh_test: Bools | None = None,
) -> Split:
    """Place every image.

    New images among `fresh_test` that are tied to no earlier one become the test set.
    """
    stated = _column(dataset, "stated_split")
    usable, findings = _usable(dataset, ties, stated)
    hashes = dataset["hash"]
    before = np.array([stored[h].side if h in stored else FREE for h in hashes], object)
    before[~usable] = FREE
    restarted = _cannot_stand(before, stated, ties)
    if restarted:
        stored, before = {}, np.full(len(dataset), FREE, object)
    # Reviewed images are never dealt. They are placed last, and so cannot move any other image.
    reviewed = dataset.from_review & (before != TRAIN)
    usable &= ~reviewed
    before[reviewed] = FREE
    supplied = {side for side in HELD_OUT_SHARES if (stated[usable] == side).any()}
    # An image that the user newly holds out would leak, if it is firmly tied to another side.
    newly_held = usable & (before == FREE) & np.isin(stated, list(HELD_OUT_SHARES))
    bridging = np.zeros(len(dataset), bool)
    for row, near in _neighbouring_sides(newly_held, before, ties, ties.copies).items():
        bridging[row] = near != {stated[row]}
    sides = np.where(newly_held & ~bridging, stated, before)

    new = usable & (sides == FREE) & ~bridging
    clusters = ties.among(new).groups(len(dataset))
    own_keys = [(*found, f"id={name}") for found, name in zip(keys, dataset["id"], strict=True)]
    firm = _neighbouring_sides(new, sides, ties, ties.copies)
    loose = _neighbouring_sides(new, sides, ties, ties.shots)
    departed = _sides_of_departed(stored, set(hashes))
    neighbours: dict[int, set[str]] = defaultdict(set)
    for row in np.flatnonzero(new).tolist():
        resembled = loose.get(row, set()).union(*(departed.get(key, ()) for key in own_keys[row]))
        # A mere resemblance does not overrule the split that the user supplied; it is reported.
        neighbours[clusters[row]] |= firm.get(row, set()) | (
            resembled - supplied if stated[row] == TRAIN else resembled
        )
    for row in np.flatnonzero(new).tolist():
        near = neighbours[clusters[row]]
        bridging[row] = len(near) > 1 or (stated[row] == TRAIN and bool(near & supplied))
        sides[row] = next(iter(near), FREE)
    sides[bridging | ~usable] = ASIDE
    findings += about_images(
        "links_two_sides", "set aside, as each ties two sides of the split together", dataset.ids(bridging)
    )

    if fresh_test is not None:
        sides[sides == TEST] = RETIRED
        sides[fresh_test & (sides == FREE)] = TEST
        stored = {h: Placement(RETIRED, p.keys) if p.side == TEST else p for h, p in stored.items()}
    _deal_free(sides, dataset.labels().codes, clusters, stated, supplied, seed)
    _place_reviewed(sides, reviewed, stated == SAMPLE, ties, keys, departed, seed)
    findings += about_images(
        "review_held_out",
        "reviewed but not trained on, as each shares a group with a held-out image",
        dataset.ids(reviewed & (sides == ASIDE)),
    )
    findings += _suspected(dataset, ties, sides)
    groups = components(
        len(dataset), [pairs for side in set(sides) for pairs in ties.among(sides == side).every]
    )
    placed = {
        hashes[row]: Placement(sides[row], own_keys[row]) for row in np.flatnonzero(np.isin(sides, SIDES))
    }
    return Split(
        dataset.with_columns(split=sides.tolist(), group=renumbered(groups)),
        {**stored, **placed},
        restarted,
        findings,
    )


def under_two_labels(dataset: Dataset) -> Bools:
    return dataset.frame.select(pl.col("label").n_unique().over("hash") > 1).to_series().to_numpy()


def _column(dataset: Dataset, name: str) -> Sides:
    return np.array(dataset.frame[name].fill_null(FREE).to_list(), object)


def _usable(dataset: Dataset, ties: Ties, stated: Sides) -> tuple[Bools, list[Finding]]:
    """Leave out files under two labels, and what a supplied split would leak."""
    disputed = under_two_labels(dataset)
    usable = ~disputed & (stated != ASIDE)
    rank = np.array([SIDES.index(side) if side in SIDES else -1 for side in stated], np.int64)
    firm = components(len(dataset), ties.firm)
    highest = np.full(len(dataset), -1)
    np.maximum.at(highest, firm[usable], rank[usable])
    leaking = usable & (rank >= 0) & (rank < highest[firm])
    findings = [
        *about_images(
            "two_labels",
            "set aside, as the same file stands under two labels",
            dataset.ids(disputed),
            "Correct or delete one of each pair.",
        ),
        *about_images(
            "leak_removed",
            "left out, as each duplicates a held-out image or shares its group",
            dataset.ids(leaking),
        ),
    ]
    return usable & ~leaking, findings


def _cannot_stand(before: Sides, stated: Sides, ties: Ties) -> bool:
    """Whether the user's groups, or the split that they now supply, contradict the stored one."""
    placed = before != FREE
    current = np.where(before == RETIRED, TEST, before)
    moved = np.isin(stated, list(HELD_OUT_SHARES)) & (stated != current)
    for side in HELD_OUT_SHARES:
        moved |= (stated == TRAIN) & (current == side) & (stated == side).any()
    groups = components(len(before), [ties.among(placed).stated])
    sides_by_group = set(zip(groups[placed].tolist(), current[placed], strict=True))
    return bool((moved & placed).any()) or len(sides_by_group) > len(set(groups[placed].tolist()))


def _neighbouring_sides(rows: Bools, sides: Sides, ties: Ties, pairs: Ints) -> dict[int, set[str]]:
    """The sides that each row touches, through a stated group, the same pixels, or one of the pairs."""
    neighbours = defaultdict(set)
    placed = sides != FREE
    for members in (ties.memberships, ties.contents):
        by_code = defaultdict(set)
        for row, code in members[placed[members[:, 0]]].tolist():
            by_code[code].add(sides[row])
        for row, code in members[rows[members[:, 0]]].tolist():
            if code in by_code:
                neighbours[row].update(by_code[code])
    both_ways = np.concatenate([pairs, pairs[:, ::-1]])
    for row, other in both_ways[rows[both_ways[:, 0]] & placed[both_ways[:, 1]]].tolist():
        neighbours[row].add(sides[other])
    return neighbours


def _sides_of_departed(stored: Mapping[str, Placement], present: set[str]) -> dict[str, set[str]]:
    """A deleted or edited image still holds its group, and its name, to its side."""
    departed = defaultdict(set)
    for content, placement in stored.items():
        for key in placement.keys if content not in present else ():
            departed[key].add(placement.side)
    return departed


def _deal_free(
    sides: Sides, labels: Ints, clusters: Ints, stated: Sides, supplied: set[str], seed: int
) -> None:
    """Fill in the free rows. A part that the user supplied gets none of the rows that they marked train."""
    classes = int(labels.max()) + 1
    marked = np.isin(clusters, clusters[(sides == FREE) & (stated == TRAIN)])
    for rows, closed in ((marked, supplied), (~marked, set[str]())):
        free = np.flatnonzero(rows & (sides == FREE))
        if not len(free):
            continue
        held_out = {side: share for side, share in HELD_OUT_SHARES.items() if side not in closed}
        shares = {TRAIN: 1 - sum(held_out.values()), **held_out}
        already = np.array([np.bincount(labels[sides == side], minlength=classes) for side in shares])
        sides[free] = np.array(list(shares), object)[
            deal(labels[free], clusters[free], list(shares.values()), seed, already)
        ]


def _place_reviewed(
    sides: Sides,
    reviewed: Bools,
    sampled: Bools,
    ties: Ties,
    keys: Keys,
    departed: Mapping[str, set[str]],
    seed: int,
) -> None:
    """Reviewed images train, unless their group is held out. The random sample holds out its own groups."""
    if not reviewed.any():
        return
    clusters = ties.among(reviewed).groups(len(sides))
    others = np.where(sides == ASIDE, FREE, sides)
    touched = _neighbouring_sides(reviewed, others, ties, np.concatenate([ties.copies, ties.shots]))
    members = defaultdict(list)
    for row in np.flatnonzero(reviewed).tolist():
        members[clusters[row]].append(row)
    for rows in members.values():
        groups = {key for row in rows for key in keys[row]}
        near = set[str]().union(
            *(touched.get(row, ()) for row in rows), *(departed.get(k, ()) for k in groups)
        )
        held_out = bool(near - {TRAIN})
        if not near and sampled[rows].any():
            # Nearly every large group, such as a lot, has a sampled image, so a coin lets half train.
            held_out = not groups or zlib.crc32(f"{seed}:{min(groups)}".encode()) % 2 == 0
        sides[rows] = np.where(sampled[rows], SAMPLE, ASIDE) if held_out else TRAIN


def _suspected(dataset: Dataset, ties: Ties, sides: Sides) -> list[Finding]:
    used = ties.among(sides != ASIDE)
    pairs = np.concatenate([used.copies, used.shots, used.doubtful])
    crossing = np.unique(pairs[sides[pairs[:, 0]] != sides[pairs[:, 1]]])
    held_out = crossing[np.isin(sides[crossing], list(HELD_OUT_SHARES))]
    advice = "If they show the same objects, the score is too high; fieldsight audit shows them."
    return about_images(
        "suspected_leak",
        "held out but looking like one on another side of the split",
        dataset.ids(held_out),
        advice,
    )
