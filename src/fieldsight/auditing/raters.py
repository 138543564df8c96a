"""Several people's labels for the same images, from a wide or a long table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, counted, some_of
from fieldsight.names import name_key
from fieldsight.stats.components import components, links_within, renumbered
from fieldsight.stats.estimates import Estimate
from fieldsight.stats.kappa import cohen_kappa, fleiss_kappa, krippendorff_alpha
from fieldsight.stats.resampling import Resampler
from fieldsight.tables.categories import categorise
from fieldsight.tables.grouping import group_codes
from fieldsight.tables.table import Table

ITEM_COLUMNS = ("id", "path", "item", "image", "file", "filename", "index")
RATER_COLUMNS = ("rater", "annotator", "reviewer", "worker")
MAX_CLASSES = 2000
MAX_PAIRS = 200
MAX_LISTED = 100


@dataclass(frozen=True)
class RaterPair:
    a: str
    b: str
    images: int
    cohen_kappa: Estimate


@dataclass(frozen=True)
class Dispute:
    id: str
    votes: dict[str, int]


@dataclass(frozen=True)
class ClassPair:
    a: str
    b: str
    images: int  # that got both labels


@dataclass(frozen=True)
class Agreement:
    images: int  # with two or more votes
    raters: list[str]
    classes: list[str]
    fleiss_kappa: Estimate
    krippendorff_alpha: Estimate
    pairs: list[RaterPair]
    disputed: list[Dispute]
    disputed_classes: list[ClassPair]
    findings: list[Finding]


def read_votes(table: Table, raters: Sequence[str], groups: Sequence[str]) -> pl.DataFrame:
    """One row per vote: `id`, `rater`, `label` and `group`. An empty cell is no vote."""
    item, rater = (
        next(filter(None, map(table.find, known)), None) for known in (ITEM_COLUMNS, RATER_COLUMNS)
    )
    is_long = rater is not None and table.find("label") is not None
    ids = (
        table.filled_text(item or "id")
        if item or is_long
        else pl.Series(np.arange(len(table))).cast(pl.String)
    )
    grouped = [table.require(name, "Check --group.") for name in groups]
    codes = [
        ids.rank("dense").cast(pl.Int64).to_numpy(),
        *(group_codes(table.frame[name]) for name in grouped),
    ]
    rows = pl.DataFrame({"id": ids, "group": components(len(table), map(links_within, codes))})
    if rater is not None and is_long:
        table.filled_text(rater)
        votes = rows.with_columns(
            rater=categorise(table.frame[rater]).text(),
            label=categorise(table.frame[table.require("label")]).text(),
        )
        differs = votes.select(pl.col("label").drop_nulls().n_unique().over("id", "rater") > 1).to_series()
        table.refuse(differs.to_numpy(), "one rater gives this image two labels. Keep one.")
        if unknown := set(raters) - set(votes["rater"]):
            raise FieldsightError(
                f'--raters: there is no rater "{min(unknown)}". They are '
                f"{some_of(votes['rater'].unique().sort(), 12)}."
            )
        votes = votes.filter(pl.col("rater").is_in(raters)) if raters else votes
        return votes.drop_nulls("label").unique(["id", "rater"], maintain_order=True)
    table.refuse(
        ~ids.is_first_distinct().to_numpy(),
        f"the {item} repeats an earlier row. A long table needs the columns rater and label.",
    )
    columns = [table.require(name, "Check --raters.") for name in raters] or _rater_columns(table, grouped)
    if len(set(columns)) < 2:
        raise FieldsightError(
            f"Agreement needs two raters. Name their columns with --raters A,B; {table.name} has "
            f"{some_of(table.frame.columns, 12)}."
        )
    parts = [rows.with_columns(rater=pl.lit(name), label=table.text(name)) for name in dict.fromkeys(columns)]
    return pl.concat(parts).drop_nulls("label")


def _rater_columns(table: Table, grouped: Sequence[str]) -> list[str]:
    """All columns but the image's name, provided that they draw on the same labels."""
    skipped = {*map(table.find, ITEM_COLUMNS), *grouped}
    used = {
        name: set(map(name_key, table.text(name).drop_nulls().unique()))
        for name in table.frame.columns
        if name not in skipped
    }
    used = {name: labels for name, labels in used.items() if labels}
    for name, labels in used.items():
        others = set().union(*(other for key, other in used.items() if key != name))
        if len(used) > 2 and len(labels & others) < len(labels) / 2:
            raise FieldsightError(
                f'{table.name}: column "{name}" does not look like a rater\'s labels. Name the raters with '
                "--raters A,B."
            )
    return list(used)


def measure_agreement(votes: pl.DataFrame, resamples: int, seed: int) -> Agreement:
    raters = votes["rater"].unique(maintain_order=True).to_list()
    lone = votes.filter(pl.len().over("id") == 1).height
    votes = votes.filter(pl.len().over("id") > 1)
    if not votes.height:
        raise FieldsightError(
            "No image has two votes, so agreement cannot be measured. Have two people label the same images."
        )
    labels = categorise(votes["label"])
    classes = len(labels.names)
    if classes > MAX_CLASSES:
        raise FieldsightError(
            f"The votes hold {classes:,} different labels; the limit is {MAX_CLASSES:,}. Check --raters."
        )
    votes = votes.with_columns(
        label=labels.codes,
        item=pl.col("id").rank("dense").cast(pl.Int64) - 1,
        rater=pl.col("rater").cast(pl.Enum(raters)).to_physical(),
    )

    def resampler(rows: pl.DataFrame) -> Resampler:
        return Resampler(renumbered(rows["group"].to_numpy()), resamples, seed)

    arguments = (votes["item"].to_numpy(), labels.codes, classes, resampler(votes))
    fleiss = fleiss_kappa(*arguments)
    brief = votes.select("item", "group", "rater", "label")
    both = brief.join(brief.drop("group"), on="item", maintain_order="left").filter(
        pl.col("rater") < pl.col("rater_right")
    )
    by_pair = sorted(
        both.partition_by("rater", "rater_right", as_dict=True).items(),
        key=lambda entry: (-entry[1].height, entry[0]),
    )
    pairs = [
        RaterPair(
            raters[a],
            raters[b],
            rows.height,
            cohen_kappa(rows["label"].to_numpy(), rows["label_right"].to_numpy(), classes, resampler(rows)),
        )
        for (a, b), rows in sorted(by_pair[:MAX_PAIRS], key=lambda entry: entry[0])
    ]
    findings = labels.findings()
    if lone:
        findings.append(
            Finding(
                "single_votes",
                f"{counted(lone, 'image')} with one vote only, which says nothing about agreement.",
            )
        )
    if len(by_pair) > MAX_PAIRS:
        findings.append(
            Finding(
                "pairs_cut",
                f"Of {len(by_pair):,} pairs of raters, the {MAX_PAIRS} with most images in common are "
                "listed.",
            )
        )
    if fleiss.value is None:
        findings.append(
            Finding("undefined", "Every vote is for one class, so agreement beyond chance is undefined.")
        )
    return Agreement(
        votes["item"].n_unique(),
        raters,
        list(labels.names),
        fleiss,
        krippendorff_alpha(*arguments),
        pairs,
        _disputed(votes, labels.names),
        _disputed_classes(votes, labels.names),
        findings,
    )


def _disputed(votes: pl.DataFrame, names: Sequence[str]) -> list[Dispute]:
    """The images on which two votes are least likely to agree."""
    tally = (
        votes.group_by("id", "label", maintain_order=True)
        .len()
        .group_by("id", maintain_order=True)
        .agg("label", "len")
    )
    counts = pl.col("len").list
    agreeing = counts.eval(pl.element() * (pl.element() - 1)).list.sum() / (counts.sum() * (counts.sum() - 1))
    worst = tally.filter(counts.len() > 1).sort(
        agreeing, counts.sum(), descending=[False, True], maintain_order=True
    )
    return [
        Dispute(name, {names[label]: count for label, count in zip(labels, counts, strict=True)})
        for name, labels, counts in worst.head(MAX_LISTED).iter_rows()
    ]


def _disputed_classes(votes: pl.DataFrame, names: Sequence[str]) -> list[ClassPair]:
    given = votes.select("item", "label").unique()
    clashes = (
        given.join(given, on="item")
        .filter(pl.col("label") < pl.col("label_right"))
        .group_by("label", "label_right")
        .len()
    )
    worst = clashes.sort("len", "label", "label_right", descending=[True, False, False]).head(MAX_LISTED)
    return [ClassPair(names[a], names[b], count) for a, b, count in worst.iter_rows()]
