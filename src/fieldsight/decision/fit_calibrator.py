"""Fitting calibrators by minimum log loss."""

import math
from collections.abc import Callable

import numpy as np
import scipy  # loads its optimisers only when they are used
from scipy import special

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.decision.calibrator import Calibrator
from fieldsight.findings import Finding
from fieldsight.predictions.labelled import LabelledPredictions

SMALLEST_PROBABILITY = float(np.finfo(float).eps)  # scikit-learn's clipping rule
BLOCK_VALUES = 250_000
# The search covers temperatures within this factor of the logits' own spread.
SEARCH_FACTOR = 1e4


def logits_of(rows: LabelledPredictions) -> Floats | None:
    if rows.logits is not None or rows.probabilities is None:
        return rows.logits
    logits = np.maximum(rows.probabilities, SMALLEST_PROBABILITY)
    return np.log(logits, out=logits)


def fit_temperature(logits: Floats, truth: Ints) -> tuple[Calibrator, list[Finding]]:
    """The temperature of least log loss, always positive and finite."""
    gaps = logits - logits.max(axis=1, keepdims=True)
    np.maximum(gaps, np.min(gaps, where=np.isfinite(gaps), initial=math.log(SMALLEST_PROBABILITY)), out=gaps)
    scale = -float(gaps.mean())
    if scale == 0:
        return Calibrator(), []
    true_gap = float(gaps[np.arange(len(truth)), truth].mean())
    blocks = np.array_split(gaps, min(len(gaps), 1 + gaps.size // BLOCK_VALUES))

    def mean_over_rows(log_temperature: float, figure: Callable[[Floats, Floats], Floats]) -> float:
        calibrator = Calibrator(math.exp(log_temperature))
        return sum(float(figure(calibrator.apply(block), block).sum()) for block in blocks) / len(gaps)

    if true_gap < 0:
        # The loss is convex in 1/T, and flat where the expected logit equals the true class's.
        return _solve(lambda t: mean_over_rows(t, np.multiply) - true_gap, scale), []
    # Without errors the loss falls for ever, so stop at Laplace's rule of succession.
    sure = (len(truth) + 1) / (len(truth) + 2)
    message = (
        f"The {len(truth):,} validation images hold no error, and error-free data cannot calibrate. The "
        f"temperature was set so that mean confidence is {sure:.3f}. Recalibrate on more or harder images."
    )
    calibrator = _solve(lambda t: mean_over_rows(t, lambda p, _: p.max(axis=1)) - sure, scale)
    return calibrator, [Finding("error_free_validation", message)]


def _solve(falling: Callable[[float], float], scale: float) -> Calibrator:
    coldest, hottest = math.log(scale / SEARCH_FACTOR), math.log(scale * SEARCH_FACTOR)
    if falling(hottest) >= 0:
        return Calibrator(math.exp(hottest))
    if falling(coldest) <= 0:
        return Calibrator(math.exp(coldest))
    return Calibrator(math.exp(scipy.optimize.brentq(falling, coldest, hottest, xtol=1e-10)))


def fit_curve(scores: Floats, positive: Bools) -> Calibrator:
    """Platt's curve, or none unless both classes occur."""
    if positive.all() or not positive.any():
        return Calibrator()
    centre, width = float(scores.mean()), float(scores.std()) or 1.0
    scaled = (scores.astype(float) - centre) / width
    # Platt's softened targets keep the slope finite when the scores separate perfectly.
    targets = np.where(positive, (positive.sum() + 1) / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def loss(line: Floats) -> tuple[float, Floats]:
        logits = line[0] * scaled + line[1]
        residuals = special.expit(logits) - targets
        gradient = np.array([np.mean(residuals * scaled), np.mean(residuals)])
        return float(np.mean(np.logaddexp(0, logits) - targets * logits)), gradient

    slope, offset = scipy.optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[(1e-6, None), (None, None)]).x
    return Calibrator(curve=(float(slope / width), float(offset - slope * centre / width)))
