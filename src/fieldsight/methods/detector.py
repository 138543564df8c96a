"""A detector from good images. Each training image is scored as if its group had never been seen."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.findings import Finding, counted
from fieldsight.images.preprocess import Preprocess
from fieldsight.methods.canvas import Canvas, choose_canvas, coarseness_findings
from fieldsight.methods.coreset import Patches, squared_distances
from fieldsight.methods.detector_graph import detector_graph
from fieldsight.methods.job import Job
from fieldsight.methods.juries import Juries
from fieldsight.methods.patches import SHRINKS
from fieldsight.methods.remembered import BANK_FILE, Remembered
from fieldsight.methods.scorer import Scorer, Setting
from fieldsight.methods.sifting import Sifting
from fieldsight.stats.components import one_per_group

AXES_IMAGES, CENTRES = 40, 256
ENOUGH_GROUPS = 50  # that did not shape the axes; with validation's they certify 5%
TWIN_IMAGES = 300
RESCORED = 100  # earlier groups, when a bank is extended


@dataclass(frozen=True)
class Earlier:
    """A model whose good images are all still in train."""

    model: str
    canvas: Canvas
    remembered: Remembered
    first_images: int  # how many there were when its axes were fitted


@dataclass(frozen=True)
class Detector:
    graph: bytes
    canvas: Canvas
    preprocess: Preprocess
    scores: Floats  # of each training image; NaN where it was not scored
    fair: Bools  # the scores that may set a threshold
    novelty: Floats
    suspects: Bools
    suspect_above: float | None
    files: dict[str, bytes]
    findings: list[Finding]


def fit_detector(
    job: Job, good: Bools, method: str, earlier: Earlier | None = None, *, trust_good: bool = False
) -> Detector:
    """Defects among the training images are only scored, as evidence for the threshold."""
    dataset, rng = job.train.dataset, np.random.default_rng(job.seed)
    hashes, groups, sizes = np.array(dataset["hash"]), dataset.groups, job.train.records["size"][good]
    setting = Setting(job, method, earlier.canvas if earlier else choose_canvas(job, sizes))
    independent = rng.permutation(one_per_group(np.flatnonzero(good), groups, job.seed))
    before = (
        earlier.remembered
        if earlier
        else Remembered(
            [], [], hashes[independent[: min(AXES_IMAGES, len(independent) // 2)]].tolist(), (), ()
        )
    )
    known, suspects = (good & np.isin(hashes, listed) for listed in (before.hashes, before.suspects))
    # The axes absorb what is odd in the images that shaped them, so their own scores would be too low.
    shaping = good & np.isin(groups, groups[np.isin(hashes, before.shaping)])
    free = independent[~shaping[independent]]
    scored = np.union1d(np.flatnonzero(~known | suspects), free[known[free]][:RESCORED])

    # Each thread works on its own image or block.
    with threadpool_limits(1, "blas"):
        by_twin = np.full((len(hashes), len(SHRINKS)), np.nan)
        if 1 < len(free) < ENOUGH_GROUPS:
            by_twin = _by_a_twin(setting, free, good & ~suspects, independent[shaping[independent]], rng)
            scored = np.union1d(scored, independent)
        axes = before.axes or setting.axes_from(independent[shaping[independent]])
        scorer = Scorer(
            setting, axes, rng.permutation(np.flatnonzero(good & ~known)), _known_rows(before, hashes)
        )
        juries = None if earlier or trust_good else Juries(scorer.describe, independent, len(hashes), rng)
        scorer.score(scored, juries)
        # Whoever adds a few images of a new kind means them to be learned.
        accused = juries.accused(good) & (dataset.frame["source"] == 0).to_numpy() if juries else False
        sifting = Sifting(scorer, good, scored, shaping, by_twin, suspects)
        if not trust_good:
            sifting.remove_suspects(accused, rng)
        suspects = sifting.suspects & (sifting.scores > sifting.limit)  # others were odd only for their gap
        centres = rng.permutation(scored[good[scored] & ~suspects[scored]])[:CENTRES]
        graph = detector_graph(scorer.network, scorer.memories, sifting.scale, scorer.embeddings[centres])

    distances = squared_distances(scorer.embeddings, scorer.embeddings[centres])
    novelty = np.where(groups[:, None] == groups[centres], np.inf, distances).min(axis=1)
    rows = tuple(replace(rows, image=(np.cumsum(good) - 1)[rows.image]) for rows in scorer.bank_rows)
    remembered = Remembered(hashes[good].tolist(), hashes[suspects].tolist(), before.shaping, axes, rows)
    findings = coarseness_findings(setting.canvas, job, sizes)
    if earlier:
        added = counted(int((good & ~known).sum()), "new good image")
        findings.append(Finding("extended", f"The bank of {earlier.model} was extended, with {added}."))
    return Detector(
        graph,
        setting.canvas,
        setting.preprocess,
        np.where(suspects | ~sifting.fair, sifting.scores, sifting.scale(sifting.evidence)),
        suspects | sifting.fair,
        novelty,
        suspects,
        None if trust_good else sifting.limit,
        {BANK_FILE: remembered.packed()} if rows else {},
        findings,
    )


def _by_a_twin(
    setting: Setting, others: Ints, learned: Bools, wanted: Ints, rng: np.random.Generator
) -> Floats:
    """The wanted images' scores from a second detector, whose axes come from as many others."""
    twin = Scorer(
        setting,
        setting.axes_from(others[: len(wanted)]),
        rng.permutation(np.flatnonzero(learned))[:TWIN_IMAGES],
    )
    twin.score(wanted)
    return twin.by_view


def _known_rows(before: Remembered, hashes: Iterable[str]) -> list[Patches]:
    row_of = {content: row for row, content in enumerate(hashes)}
    now = np.array([row_of[content] for content in before.hashes])
    return [replace(rows, image=now[rows.image]) for rows in before.rows]
