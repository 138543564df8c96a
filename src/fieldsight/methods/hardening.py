"""`fit --robust`: a head that has also learned from corrupted copies, and what it gains by them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fieldsight.arrays import Bools, Floats, Pixels
from fieldsight.dataset.dataset import Dataset
from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.fit_calibrator import SMALLEST_PROBABILITY
from fieldsight.findings import Finding
from fieldsight.images.corruptions import SEVERITIES, TRAINED, UNSEEN, Condition
from fieldsight.methods.classifier import FLIP_UP_TO, MAX_CENTRES, Fitted, pose
from fieldsight.methods.kernel_head import RIDGES, Recipe, fit_head
from fieldsight.progress import announce
from fieldsight.runtime.features import Extractor, Views, flipped
from fieldsight.stats.components import renumbered
from fieldsight.stats.estimates import difference
from fieldsight.stats.resampling import DEFAULT_RESAMPLES, Resampler
from fieldsight.stats.shares import share

VIEWS_VERSION = 2  # raised whenever a corruption or the draw changes, as features are cached under it
CLEAN_SHARES = (0.4, 0.65, 0.85)  # of the training weight; tried in turn until clean images lose little
CLEAN_LOSS = 0.01
KINDS = ("clean", "trained", "unseen")  # an image, then its two probes


def corrupted(families: Sequence[Sequence[str]], flips: int, name: str, seed: int) -> Views:
    """One copy from each family of corruptions, at a random severity. No corruption comes twice."""

    def make(image: Pixels, content: str) -> Iterator[Pixels]:
        rng, copies = np.random.default_rng([seed, int(content, 16), *name.encode()]), flipped(image, flips)
        drawn: list[str] = []
        for family in families:
            drawn.append(str(rng.choice([kind for kind in family if kind not in drawn])))
            yield Condition(drawn[-1], int(rng.choice(SEVERITIES))).on_camera(
                copies[rng.integers(flips)], rng
            )

    return Views(f"{name}-{len(families)}-{flips}-{seed}-{VIEWS_VERSION}", len(families), make)


def probes(seed: int) -> Views:
    """Copies that are only scored. The unseen one decides nothing, so that its gain is a fair figure."""
    return corrupted([TRAINED, UNSEEN], 1, "probes", seed)


def copies_for(images: int) -> int:
    """Small sets gain most from copies, and large ones pay most for them."""
    return 12 if images <= 600 else 6 if images <= FLIP_UP_TO else 2


def fit_hardened(
    train: Dataset, extractor: Extractor, recipe: Recipe, copies: int, seed: int, plain: Fitted | None = None
) -> Fitted:
    """With the settings of a plain head. Given that head, clean images weigh enough to keep up with it."""
    hardening = corrupted([TRAINED] * copies, recipe.views, "hardening", seed)
    projection, problem = pose(
        train, extractor, recipe.views, MAX_CENTRES, seed, hardening=hardening, probes=probes(seed)
    )
    announce("Fitting the head to corrupted copies")
    for clean in CLEAN_SHARES:
        own_weight = max(1, copies * clean / (1 - clean) - (recipe.views - 1))
        hardened = replace(recipe, views=recipe.views + copies, own_weight=round(own_weight, 1))
        fitted = Fitted(projection, problem, fit_head(problem, hardened, RIDGES))
        if plain is None or np.all(_clean_scores(plain) - _clean_scores(fitted) <= CLEAN_LOSS):
            break
    return fitted


def fold_loss(fitted: Fitted) -> float:
    """Log loss on clean images and under the trained corruptions."""
    labels = fitted.problem.labels[fitted.head.scored]
    of_truth = _fold_probabilities(fitted)[:2, np.arange(len(labels)), labels]
    return float(-np.log(of_truth + SMALLEST_PROBABILITY).sum() / max(of_truth.size, 1))


def gain(plain: Fitted, hardened: Fitted, seed: int) -> tuple[dict[str, float], list[Finding]]:
    """Out-of-fold error without and with hardening, on each kind of image."""
    scored = plain.head.scored
    if not scored.any():
        return {}, [Finding("robust_gain", "Training has too few groups to measure what --robust gains.")]
    resampler = Resampler(renumbered(plain.problem.groups[scored]), DEFAULT_RESAMPLES, seed)
    figures: dict[str, float] = {}
    phrases = []
    for kind, *wrong in zip(KINDS, _wrong(plain), _wrong(hardened), strict=True):
        before, after = (share(resampler, errors) for errors in wrong)
        change = difference(before, after)
        figures |= {f"{kind}_error_plain": float(wrong[0].mean()), f"{kind}_error": float(wrong[1].mean())}
        phrases.append(
            f"{before.estimate.value:.1%} to {after.estimate.value:.1%} "
            f"(a change of {change.low:+.1%} to {change.high:+.1%})"
        )
    message = (
        f"In folds of the training images, --robust takes the error from {phrases[1]} under the corruptions "
        f"that it trained on, from {phrases[2]} under those that it never saw, and from {phrases[0]} on "
        "clean images. fieldsight stress shows each one."
    )
    return figures, [Finding("robust_gain", message)]


def _fold_probabilities(fitted: Fitted) -> Floats:
    """(KINDS, scored images, classes)."""
    head = fitted.head
    assert head.probe_logits is not None
    logits = [head.fold_logits, *head.probe_logits.swapaxes(0, 1)]
    return np.array([Calibrator().apply(view[head.scored]) for view in logits])


def _wrong(fitted: Fitted) -> Bools:
    choices = (_fold_probabilities(fitted) * fitted.weights).argmax(axis=2)
    return choices != fitted.problem.labels[fitted.head.scored]


def _clean_scores(fitted: Fitted) -> Floats:
    """Accuracy and macro recall."""
    labels, right = fitted.problem.labels[fitted.head.scored], ~_wrong(fitted)[0]
    if not len(labels):
        return np.zeros(2)
    return np.array([right.mean(), np.average(right, weights=1 / np.bincount(labels)[labels])])
