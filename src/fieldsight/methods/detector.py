"""A detector from good images. Each training image is scored as if its group had never been seen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.findings import Finding
from fieldsight.images.preprocess import Preprocess
from fieldsight.methods.autoencoder import Autoencoder
from fieldsight.methods.bank import Bank
from fieldsight.methods.canvas import Canvas, choose_canvas, coarseness_findings
from fieldsight.methods.coreset import Coreset, Patches, squared_distances
from fieldsight.methods.describer import Described, Describer, training_pixels
from fieldsight.methods.detector_graph import Memory, Scale, detector_graph, image_score
from fieldsight.methods.job import Job
from fieldsight.methods.juries import Juries
from fieldsight.methods.patches import SHRINKS, fit_axes
from fieldsight.methods.remembered import BANK_FILE, Remembered
from fieldsight.parallel import map_ordered
from fieldsight.progress import tracked
from fieldsight.stats.components import one_per_group

AXES_IMAGES, CENTRES = 40, 256
RESCORED = 100  # earlier groups, when a bank is extended
SUSPECT_SPREADS = 5.0  # above the typical good image's score
SUSPECT_ROUNDS, RESCORED_SHARE = 3, 0.1
REFILLING = 60  # images

Memories = Sequence[Memory]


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
    canvas = earlier.canvas if earlier else choose_canvas(job, sizes)
    preprocess = replace(job.preprocess(canvas.width, canvas.height), keep_aspect=True)
    independent = rng.permutation(one_per_group(np.flatnonzero(good), groups, job.seed))
    known = np.isin(hashes, earlier.remembered.hashes if earlier else [])
    suspects = good & np.isin(hashes, earlier.remembered.suspects if earlier else [])
    scored = np.union1d(np.flatnonzero(~known | suspects), independent[known[independent]][:RESCORED])

    # Each thread works on its own image or block.
    with threadpool_limits(1, "blas"):
        network = canvas.network()
        if earlier:
            network = replace(network, axes=earlier.remembered.axes)
        else:
            first = map_ordered(partial(training_pixels, job, preprocess), independent[:AXES_IMAGES].tolist())
            network = replace(network, axes=fit_axes(network, list(first), job.seed))
        describe = Describer(job, preprocess, network)
        learned = describe.each(rng.permutation(np.flatnonzero(good & ~known)))
        memories: Memories
        if method == "autoencoder":
            memories = Autoencoder.for_each_view(learned, int(good.sum()), groups, job.seed)
        else:
            memories = _banks(_known_rows(earlier, hashes), learned, canvas, job.seed)

        by_view = np.full((len(hashes), len(SHRINKS)), np.nan)
        embeddings = np.zeros((len(hashes), network.axes[0].shape[1]), np.float32)

        juries = None if earlier or trust_good else Juries(describe, independent, len(hashes), rng)

        def score(row: int) -> None:
            views, own = describe(row), np.flatnonzero(groups == groups[row])
            by_view[row] = [
                image_score(memory.scores(view, own)) for memory, view in zip(memories, views, strict=True)
            ]
            if juries:
                juries.hear(row, views, own)
            embeddings[row] = views[0].mean(axis=0)

        again = scored
        for round_ in range(SUSPECT_ROUNDS + 1):
            list(
                map_ordered(
                    score, tracked(again.tolist(), "Scoring each image without its group", len(again))
                )
            )
            scale = Scale.of(by_view[scored[good[scored] & ~suspects[scored]]])
            scores, limit = scale(by_view), float(np.exp(SUSPECT_SPREADS * scale.spread[0]))
            found = good & ~suspects & (scores > limit)
            if juries and not round_:
                # Whoever adds a few images of a new kind means them to be learned.
                found |= juries.accused(good) & (dataset.frame["source"] == 0).to_numpy()
            if trust_good or round_ == SUSPECT_ROUNDS or not found.any():
                break
            # One defect can hide the next, so look again at the oddest images, in a memory without these.
            suspects |= found
            others = describe.each(rng.permutation(np.flatnonzero(good & ~suspects))[:REFILLING])
            memories = _without(memories, np.flatnonzero(found), others, canvas, job.seed)
            again = np.union1d(
                scored[scores[scored] >= np.quantile(scores[scored], 1 - RESCORED_SHARE)],
                scored[(suspects | ~good)[scored]],
            )

        suspects &= scores > limit  # the others were odd only for the gap that they left
        centres = rng.permutation(scored[good[scored] & ~suspects[scored]])[:CENTRES]
        graph = detector_graph(network, memories, scale, embeddings[centres])
    distances = np.where(
        groups[:, None] == groups[centres], np.inf, squared_distances(embeddings, embeddings[centres])
    )
    banks = [memory.rows for memory in memories if isinstance(memory, Bank)]
    among_good = np.cumsum(good) - 1
    remembered = Remembered(
        hashes[good].tolist(),
        hashes[suspects].tolist(),
        network.axes,
        tuple(replace(rows, image=among_good[rows.image]) for rows in banks),
    )
    findings = coarseness_findings(canvas, job, sizes)
    if earlier:
        findings.append(
            Finding(
                "extended",
                f"The bank of {earlier.model} was extended, with {int((good & ~known).sum()):,} new good "
                "images.",
            )
        )
    files = {BANK_FILE: remembered.packed()} if banks else {}
    return Detector(
        graph,
        canvas,
        preprocess,
        scores,
        distances.min(axis=1),
        suspects,
        None if trust_good else limit,
        files,
        findings,
    )


def _banks(start: Sequence[Patches], learned: Described, canvas: Canvas, seed: int) -> list[Bank]:
    coresets = [Coreset(canvas.rows(shrink), seed) for shrink in SHRINKS]
    for coreset, rows in zip(coresets, start, strict=False):
        coreset.add(rows)
    for row, views in learned:
        for coreset, view in zip(coresets, views, strict=True):
            coreset.add(Patches.of(row, view))
    return [Bank.of(coreset.result()) for coreset in coresets]


def _known_rows(earlier: Earlier | None, hashes: Iterable[str]) -> list[Patches]:
    if earlier is None:
        return []
    row_of = {content: row for row, content in enumerate(hashes)}
    now = np.array([row_of[content] for content in earlier.remembered.hashes])
    return [replace(rows, image=now[rows.image]) for rows in earlier.remembered.rows]


def _without(memories: Memories, images: Ints, others: Described, canvas: Canvas, seed: int) -> Memories:
    """A bank's row may be all that stands for something common, so other images fill the gaps."""
    kept = [
        memory.rows[~np.isin(memory.rows.image, images)] for memory in memories if isinstance(memory, Bank)
    ]
    if kept:
        return _banks(kept, others, canvas, seed)
    return [memory.without(images) for memory in memories if isinstance(memory, Autoencoder)]
