"""A classifier on a frozen backbone. It reads training images and labels, and nothing else."""

import hashlib
import io
import statistics
from dataclasses import asdict, dataclass, replace

import numpy as np
from pydantic import TypeAdapter

from fieldsight.arrays import Floats, Ints
from fieldsight.cache import Cache
from fieldsight.dataset.dataset import Dataset
from fieldsight.decision.calibrator import Calibrator
from fieldsight.findings import Finding
from fieldsight.methods.graph import BLANK, classifier_graph
from fieldsight.methods.kernel_head import FOLDS, Head, Problem, choose_head, fit_head
from fieldsight.progress import announce
from fieldsight.runtime.embedding import Embedded, Projection, embed
from fieldsight.runtime.features import FLIPS, Extractor, Views
from fieldsight.stats.stratify import group_folds
from fieldsight.stats.turns import turns_of

CACHE_NAME = "heads-5"  # a new name whenever the same inputs would give another head
IMBALANCE: dict[str, bool | str | None] = {
    "auto": None,
    "none": False,
    "weights": True,
    "oversample": "oversample",
    "focal": "focal",
}
MAX_CENTRES = 2048
FLIP_UP_TO = 5000  # training images; flipped copies take four times as long and help small sets most
POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Summary:
    """What the folds chose and scored."""

    choices: dict[str, float | int | str | bool]
    weights: tuple[float, ...]  # each class's probability is multiplied by this to choose the class
    fold_recall: float | None  # macro, with groups kept whole
    naive_recall: float | None  # macro, with images dealt at random; None where every image is its own group


@dataclass(frozen=True)
class Classifier:
    graph: bytes
    summary: Summary
    fold_logits: Floats  # of each training image; NaN where no fit without its fold had seen its class
    fold_novelty: Floats
    notes: tuple[Finding, ...] = ()

    def findings(self) -> list[Finding]:
        return [*self.notes, *naive_findings(self.summary.fold_recall, self.summary.naive_recall)]


@dataclass(frozen=True)
class Fitted:
    """A head that is not yet a graph."""

    projection: Projection
    problem: Problem
    head: Head

    @property
    def centres(self) -> Embedded:
        return self.problem.images[self.problem.centres, 0]

    @property
    def weights(self) -> Floats:
        return self.problem.shares ** -best_power(self.head, self.problem)

    def outputs(self, features: Floats) -> tuple[Floats, Floats]:
        """The logits and the novelty that the graph would give."""
        images = self.projection(features)
        similar = np.exp(-self.head.recipe.sharpness * images.distances(self.centres))
        novelty = images.novelty(self.centres) + BLANK * self.projection.is_blank(features)
        return similar @ self.head.coefficients + self.head.bias, novelty

    def classifier(self, extractor: Extractor, seed: int) -> Classifier:
        head, problem = self.head, self.problem
        power = best_power(head, problem)
        summary = Summary(
            {**asdict(head.recipe), "power": power},
            tuple(self.weights.tolist()),
            macro_recall(head, problem, power),
            naive_recall(head, problem, power, seed),
        )
        graph = classifier_graph(extractor.graph, self.projection, self.centres, head)
        return Classifier(
            graph, summary, np.where(head.scored[:, None], head.fold_logits, np.nan), head.fold_novelty
        )


def naive_findings(honest: float | None, naive: float | None) -> list[Finding]:
    if honest is None or naive is None:
        return []
    message = (
        f"In folds of the training images, a naive split by image would claim a macro recall of {naive:.3f}. "
        f"With groups kept whole it is {honest:.3f}."
    )
    return [Finding("naive_split", message)]


def fit_classifier(train: Dataset, extractor: Extractor, imbalance: str, seed: int) -> Classifier:
    labels = train.labels().codes
    groups = np.unique(train.groups, return_inverse=True)[1]
    inputs = (
        extractor.key,
        imbalance,
        seed,
        train["hash"],
        labels.tolist(),
        groups.tolist(),
        train.from_review.tolist(),
    )
    key, cache = hashlib.sha256(repr(inputs).encode()).hexdigest(), Cache(extractor.cache_folder, CACHE_NAME)
    for _, stored in cache.read([key]):
        return _unpacked(stored)

    classifier = fit_plain(train, extractor, imbalance, seed).classifier(extractor, seed)
    cache.clear()  # each entry is as large as a model, and only the newest is likely to be asked for
    cache.write([(key, _packed(classifier))])
    return classifier


def fit_plain(
    train: Dataset, extractor: Extractor, imbalance: str, seed: int, probes: Views | None = None
) -> Fitted:
    projection, problem = pose(train, extractor, flipped_views(train), MAX_CENTRES, seed, probes=probes)
    announce("Choosing the head in group folds")
    return Fitted(projection, problem, choose_head(problem, IMBALANCE[imbalance]))


def flipped_views(train: Dataset) -> int:
    return 1 + len(FLIPS) * (len(train) <= FLIP_UP_TO)


def pose(
    images: Dataset,
    extractor: Extractor,
    views: int,
    most_centres: int,
    seed: int,
    *,
    hardening: Views | None = None,
    probes: Views | None = None,
    guarded: bool = True,
) -> tuple[Projection, Problem]:
    """The views are the flipped ones, then the `hardening` ones to learn from, then the `probes`."""
    labels = images.labels().codes
    centres = taking_turns(labels, most_centres, seed)
    folds = group_folds(labels, images.groups, FOLDS, seed)
    extra = [more for more in (hardening, probes) if more]
    projection, embedded = embed(
        extractor, images, centres, views, extra=extra, mixed=bool(hardening), guarded=guarded, folds=folds
    )
    return projection, Problem(
        embedded,
        labels,
        images.groups,
        folds,
        centres,
        probes.count if probes else 0,
        images.from_review,
        seed,
    )


def taking_turns(labels: Ints, most: int, seed: int) -> Ints:
    """Rows drawn from each class in turn, so that a rare one keeps all of its images."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    turns = turns_of(labels[shuffled])
    return np.sort(shuffled[np.lexsort((labels[shuffled], turns))[:most]])


def best_power(head: Head, problem: Problem) -> float:
    recalls = [macro_recall(head, problem, power) or 0 for power in POWERS]
    # Where the folds cannot tell powers apart, the middle one leaves most margin on both sides.
    return statistics.median_high(
        power for power, recall in zip(POWERS, recalls, strict=True) if recall == max(recalls)
    )


def macro_recall(head: Head, problem: Problem, power: float) -> float | None:
    labels = problem.labels[head.scored]
    if not len(labels):
        return None
    choice = (Calibrator().apply(head.fold_logits[head.scored]) / problem.shares**power).argmax(axis=1)
    return float(np.average(choice == labels, weights=1 / np.bincount(labels)[labels]))


def naive_recall(head: Head, problem: Problem, power: float, seed: int) -> float | None:
    alone = np.arange(len(problem.groups))
    if len(np.unique(problem.groups)) == len(alone):
        return None
    naive = replace(problem, groups=alone, folds=group_folds(problem.labels, alone, FOLDS, seed))
    return macro_recall(
        fit_head(naive, replace(head.recipe, group_effect=0), (head.recipe.ridge,)), naive, power
    )


def _packed(classifier: Classifier) -> bytes:
    buffer = io.BytesIO()
    summary = TypeAdapter(Summary).dump_json(classifier.summary)
    raw = (np.frombuffer(content, np.uint8) for content in (classifier.graph, summary))
    np.savez(buffer, *raw, classifier.fold_logits, classifier.fold_novelty)
    return buffer.getvalue()


def _unpacked(stored: bytes) -> Classifier:
    graph, summary, logits, novelty = np.load(io.BytesIO(stored)).values()
    return Classifier(graph.tobytes(), TypeAdapter(Summary).validate_json(summary.tobytes()), logits, novelty)
