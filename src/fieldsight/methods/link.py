"""From a head's out-of-fold scores to logits at the natural prevalence.

The biases undo the shift that class weights cause, which no temperature could.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from fieldsight.arrays import Floats, Ints


@dataclass(frozen=True)
class Link:
    slope: float
    bias: Floats
    loss: float  # the log loss, with every class weighing the same

    def __call__(self, scores: Floats) -> Floats:
        return self.slope * scores + self.bias


def fit_link(scores: Floats, labels: Ints, shares: Floats) -> Link:
    rows, classes = scores.shape
    start = np.append(1.5, np.log(shares))
    if not rows:
        return Link(float(np.exp(start[0])), start[1:], 0.0)
    # Half a row of doubt keeps the slope finite where the folds make no error.
    doubt = 0.5 / (rows + 1)
    targets = (labels[:, None] == np.arange(classes)) * (1 - doubt) + doubt * shares

    def loss(parameters: Floats) -> tuple[float, Floats]:
        slope, pull = np.exp(parameters[0]), 0.1 * (parameters - start)
        logs = special.log_softmax(slope * scores + parameters[1:], axis=1)
        residuals = np.exp(logs) - targets
        gradient = np.append(slope * np.vdot(residuals, scores), residuals.sum(axis=0)) + pull
        return float(pull @ (parameters - start) / 2 - np.vdot(targets, logs)) / rows, gradient / rows

    limits = [(-3, 5)] + [(None, None)] * classes
    fitted = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits).x
    slope, bias = float(np.exp(fitted[0])), fitted[1:]
    balanced = special.log_softmax(slope * scores + bias - np.log(shares), axis=1)[np.arange(rows), labels]
    return Link(slope, bias, float(-np.average(balanced, weights=1 / np.bincount(labels)[labels])))
