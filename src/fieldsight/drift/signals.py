"""The test of each signal: has a window's mean moved from the reference's by an amount that matters?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from fieldsight.arrays import Floats, Ints
from fieldsight.drift.observations import PIXEL_MEASURES, Observations
from fieldsight.drift.reference import Reference

# The null hypothesis is a shift of up to this many standard deviations: Cohen's small effect.
NEGLIGIBLE = 0.2
# A fixed camera has so little spread that many deviations are still nothing, so a mean must also move by
# this much in its own units. For novelty and score, whose units are the model's, it is a share of the median.
LEAST_SHIFT = {
    "brightness": 0.02,
    "contrast": 0.01,
    "sharpness": 0.01,
    "redness": 0.02,
    "blueness": 0.02,
    "novelty": 0.05,
    "score": 0.05,
    "confidence": 0.03,
    "review_rate": 0.03,
    "class_shares": 0.03,
}
RELATIVE = ("novelty", "score")
EMBEDDING, CLASS_SHARES, REVIEW_RATE = "embedding", "class_shares", "review_rate"
BLANK_CONTRAST = 0.25  # of the lowest in the reference
LEAST_GROUPS = 5


@dataclass(frozen=True)
class Shift:
    name: str
    p_value: float  # of this test alone
    effect: float  # in standard deviations
    reference: float | None  # the typical value; for class shares, that of the class that moved most
    value: float | None
    label: int | None  # that class
    independent: float  # how many independent images the window is worth
    pull: Floats  # how far each image lies in the direction of the shift


def shifts(reference: Reference, window: Observations, classes: int, sorted_by: Ints) -> Iterator[Shift]:
    """Each signal that both sides have. The window is in order of time, within each value of `sorted_by`."""
    groups = np.unique(reference.groups, return_inverse=True)[1]
    twins_each = float(reference.twins(window).sum()) / len(window)
    # The embedding's many columns show how frames hang together more surely than one signal can.
    serial = _serial_dependence(columns(EMBEDDING, window, 0), sorted_by)
    for name in (*LEAST_SHIFT, EMBEDDING):
        before, after = (columns(name, found, classes) for found in (reference.observations, window))
        if np.isfinite(before).all() and np.isfinite(after).all():
            yield _shift(name, before, after, groups, twins_each, serial, sorted_by)
    yield _blank_frames(reference, window)


def columns(name: str, found: Observations, classes: int) -> Floats:
    """A signal's values, (images, columns)."""
    if name == EMBEDDING:
        return found["sketch"].astype(float)
    if name == CLASS_SHARES:
        return (found["predicted"][:, None] == np.arange(classes)).astype(float)
    return found["review" if name == REVIEW_RATE else name].astype(float)[:, None]


def typical(name: str, values: Floats) -> Floats:
    """The mean; or for a distance, which has no upper bound, the median."""
    return np.median(values, axis=0) if name in RELATIVE else values.mean(axis=0)


def spent(look: int) -> float:
    """The share of the false-alarm rate that the look of this number may use. All of them add up to 1."""
    return 1 / math.log(look + math.e - 1) - 1 / math.log(look + math.e)


def _shift(
    name: str, before: Floats, after: Floats, groups: Ints, twins_each: float, serial: float, sorted_by: Ints
) -> Shift:
    """Welch's test, or for several columns its Satterthwaite form, with the counts that dependence leaves."""
    old, new = typical(name, before), typical(name, after)
    moved = int(np.abs(new - old).argmax())
    least = LEAST_SHIFT.get(name, 0) * (abs(old[0]) if name in RELATIVE else 1)
    is_constant = name in PIXEL_MEASURES and not np.ptp(before)
    is_share = name in (CLASS_SHARES, REVIEW_RATE)
    if name != EMBEDDING and not is_share:
        before, after = _normal_scores(before[:, 0], after[:, 0], least)
    gap = after.mean(axis=0) - before.mean(axis=0)
    centred = before - before.mean(axis=0)
    spread, own_spread = float(np.square(centred).sum()) / (len(before) - 1), float(after.var(axis=0).sum())
    if is_share:  # near 0 or 1 a share's own variance says too little, so that of the midpoint counts too
        spread = max(spread, float((old + new) / 2 @ (1 - (old + new) / 2)))
    spread = max(spread, 1e-12 if name == EMBEDDING or is_share else 1.0)

    group_count, clustering = int(groups.max()) + 1, _clustering(centred, groups)
    # The field's distinct scenes are taken to be at least as clustered as the held-out images were.
    dependence = max(clustering * twins_each, serial, _serial_dependence(after, sorted_by))
    if is_constant:  # such as the colour of a grey camera: no group or scene of its own would move it
        clustering = dependence = 1.0
    independent = max(1.0, len(after) / dependence)
    noise = spread * clustering / len(before) + max(spread, own_spread) / independent
    distance = float(np.linalg.norm(gap))
    excess = max(0.0, distance - NEGLIGIBLE * math.sqrt(spread))
    freedom = min(_dimensions(centred), _dimensions(after - after.mean(axis=0)), group_count - 1)
    p_value = float(special.fdtrc(freedom, freedom * (group_count - 1), excess**2 / noise))
    if before.shape[1] == 1:
        sign = np.sign(gap[0])
        apart = _separation(sign * before[:, 0], sign * after[:, 0], len(before) / clustering, independent)
        p_value = min(1.0, 2 * p_value, 2 * apart)
    return Shift(
        name,
        p_value if abs(new[moved] - old[moved]) >= least else 1.0,
        distance / math.sqrt(spread),
        None if name == EMBEDDING else float(old[moved]),
        None if name == EMBEDDING else float(new[moved]),
        moved if name == CLASS_SHARES else None,
        independent,
        after @ gap,
    )


def _separation(before: Floats, after: Floats, count_before: float, count_after: float) -> float:
    """Where most of a window lies above the whole reference, counting proves far more than a t-test can.

    This is the chance that so many of the highest values are all the window's, on either side.
    """
    share = float(np.mean(after > before.max()))
    if share < 0.5:
        return 1.0
    rest = count_after * (1 - share)
    return 2 * math.exp(
        special.betaln(count_after + 1, count_before) - special.betaln(rest + 1, count_before)
    )


def _blank_frames(reference: Reference, window: Observations) -> Shift:
    """A covered lens or a dead lamp repeats one frame, which counts as one image in every other test.

    Here the null hypothesis is that at most a fifth of the frames are blank, and each frame counts.
    """
    blank = window["contrast"] < BLANK_CONTRAST * reference.observations["contrast"].min()
    p_value = float(special.bdtrc(blank.sum() - 1, len(blank), NEGLIGIBLE))
    share = float(blank.mean())
    return Shift(
        "blank_frames", p_value, 2 * math.asin(math.sqrt(share)), 0, share, None, len(blank), blank * 1.0
    )


def _normal_scores(before: Floats, after: Floats, least: float) -> tuple[Floats, Floats]:
    """Ranks make any reference bell-shaped. Beyond its range they say nothing, so log distance counts."""
    values, counts = np.unique(before, return_counts=True)
    scores = special.ndtri((np.cumsum(counts) - counts / 2) / len(before))
    scale = max(float(before.std()), least, 1e-12)

    def scored(given: Floats) -> Floats:
        beyond = (given - np.clip(given, values[0], values[-1])) / scale
        return (np.interp(given, values, scores) + np.sign(beyond) * np.log1p(np.abs(beyond)))[:, None]

    return scored(before), scored(after)


def _clustering(centred: Floats, groups: Ints) -> float:
    """The design effect: how much groups widen the variance of a mean."""
    sums = np.zeros((groups.max() + 1, centred.shape[1]))
    np.add.at(sums, groups, centred)
    total, sizes = float(np.square(centred).sum()), np.bincount(groups)
    if not total:
        return float(sizes @ sizes) / len(groups)
    # Centring on a mean that it dominates hides a large group's own deviation (Bell and McCaffrey, 2002).
    return max(1.0, float(np.square(sums).sum(axis=1) @ (1 / (1 - sizes / len(groups)))) / total)


def _serial_dependence(values: Floats, sorted_by: Ints) -> float:
    """The same for frames in a row: autocorrelations, summed in pairs until one is negative (Geyer, 1992)."""
    centred = values.copy()
    for kind in np.unique(sorted_by):  # a folder for each class makes runs that say nothing about time
        centred[sorted_by == kind] -= values[sorted_by == kind].mean(axis=0)
    spectrum = np.fft.rfft(centred, 2 * len(values), axis=0)
    covariances = np.fft.irfft(np.square(np.abs(spectrum)).sum(axis=1))[: len(values) // 2 * 2]
    if covariances[0] <= 1e-12:
        return 1.0
    pairs = covariances.reshape(-1, 2).sum(axis=1) / covariances[0]
    summed = 2 * float(pairs[: np.argmax(np.append(pairs, 0) <= 0)].sum()) - 1
    # A window cannot show a memory as long as itself. So also take the formula for a first-order process,
    # with twice the known bias of the correlation added (Kendall, 1954).
    first = float(covariances[1] / covariances[0])
    first = min(0.999, first + 2 * (1 + 3 * first) / len(values))
    return max(1.0, summed, (1 + first) / (1 - first))


def _dimensions(centred: Floats) -> float:
    """How many equal and independent columns would vary as these do."""
    products = centred.T @ centred if len(centred) > centred.shape[1] else centred @ centred.T
    squares = float(np.square(products).sum())
    return max(1.0, float(np.trace(products)) ** 2 / squares) if squares else 1.0
