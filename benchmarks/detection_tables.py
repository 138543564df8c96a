"""The tiles and the commutators as tables that we and the peer both read."""

import hashlib
from pathlib import Path

import polars as pl
from common import DATA


def tiles() -> pl.DataFrame:
    table = pl.read_csv(DATA / "magnetic-tile.csv").with_columns(pl.col("label").replace("Free", "good"))
    return table.filter((pl.col("split") == "test") | (pl.col("label") == "good"))


def commutators() -> pl.DataFrame:
    """Without duplicates; the first 70% of the good rows train, and all others test."""
    table = pl.read_csv(DATA / "commutators.csv")
    contents = pl.Series([hashlib.sha256((DATA / path).read_bytes()).hexdigest() for path in table["path"]])
    good = pl.col("label") == "good"
    trains = good & (good.cum_sum() <= 0.7 * good.sum())
    return table.filter(contents.is_first_distinct()).with_columns(
        split=pl.when(trains).then(pl.lit("train")).otherwise(pl.lit("test"))
    )


def written(table: pl.DataFrame, file: Path) -> Path:
    table.with_columns((f"{DATA}/" + pl.col(name)).alias(name) for name in ("path", "mask")).write_csv(file)
    return file
