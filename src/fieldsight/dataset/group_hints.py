"""Metadata columns and file-name patterns that look like a group which nobody stated."""

import re

import numpy as np
import polars as pl

from fieldsight.arrays import Ints
from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.grouping import Ties
from fieldsight.findings import Finding
from fieldsight.stats.components import components
from fieldsight.tables.grouping import group_codes, pattern_groups

GROUP_WORDS = re.compile(
    r"group|patient|subject|serial|lot|batch|part|video|session|specimen|sample|case|wafer", re.I
)
PATTERNS = (r"([^/_\- ]+)[_\- ][^/]*$", r"([^/]+)[_\- ][^/_\- ]*$", r"[_\- ]([^/_\- ]+)\.\w+$")
LEAST_GROUPS = 6
LEAST_PAIRS = 5
# How far from chance towards certainty two look-alikes must share a value, or two images of one value a
# label.
PAIR_AGREEMENT = 0.6
LABEL_AGREEMENT = 0.1


def suggest_groups(dataset: Dataset, ties: Ties) -> list[Finding]:
    candidates = {f"--group {name}": values for name, values in dataset.metadata.items()}
    names = dataset["name"]
    candidates |= {f"--group-pattern '{p}'": pattern_groups(names, p, strict=False) for p in PATTERNS}
    stated, labels = components(len(dataset), [ties.stated]), dataset.labels().codes
    findings, offered = [], list[Ints]()
    for option, values in candidates.items():
        codes = group_codes(values)
        count = int(codes.max()) + 1
        if not LEAST_GROUPS <= count <= len(codes) / 1.8 or np.mean(codes < 0) > 0.2:
            continue
        if any(_lies_within(codes, other) for other in (stated, *offered)) or _lies_within(labels, codes):
            continue
        if reason := _reason(option, codes, labels, np.concatenate([ties.copies, ties.shots])):
            offered.append(codes)
            message = (
                f"{option} may be missing: it makes {count:,} groups, and {reason}. If each is one object "
                "or batch, pass it."
            )
            findings.append(Finding("group_suggested", message))
    return findings


def _lies_within(codes: Ints, other: Ints) -> bool:
    """Whether each value of `codes` has a single value of `other`."""
    pairs = pl.DataFrame({"codes": codes, "other": other}).filter(pl.col("codes") >= 0)
    return pairs.n_unique() == pairs["codes"].n_unique()


def _pairs_sharing(codes: Ints) -> float:
    sizes = np.unique(codes, return_counts=True)[1].astype(float)
    return float(sizes @ (sizes - 1))


def _reason(option: str, codes: Ints, labels: Ints, alike: Ints) -> str | None:
    known = codes >= 0
    all_pairs = float(known.sum()) * (known.sum() - 1)
    same_value, same_label = _pairs_sharing(codes[known]), _pairs_sharing(labels[known])
    both = _pairs_sharing((codes * (labels.max() + 1) + labels)[known])
    if len(alike) >= LEAST_PAIRS and same_label:
        shared, chance = (
            np.mean((codes[alike[:, 0]] == codes[alike[:, 1]]) & known[alike[:, 0]]),
            both / same_label,
        )
        if shared - chance > PAIR_AGREEMENT * (1 - chance):
            return f"{shared:.0%} of look-alike pairs lie in one of them"
    if same_value >= 100:
        shared, chance = both / same_value, same_label / all_pairs
        if shared - chance > LABEL_AGREEMENT * (1 - chance) + 3 / np.sqrt(same_value):
            return (
                f"two images of one group share a label {shared:.0%} of the time, against {chance:.0%} by "
                "chance"
            )
    return "its name suggests one" if GROUP_WORDS.search(option.split(" ", 1)[1]) else None
