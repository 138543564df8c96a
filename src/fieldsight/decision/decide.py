"""A policy applied to labelled rows."""

from dataclasses import replace

import numpy as np

from fieldsight.arrays import Bools
from fieldsight.decision.policy import Policy
from fieldsight.predictions.labelled import LabelledPredictions


def decided(rows: LabelledPredictions, policy: Policy) -> LabelledPredictions:
    """The rows with the policy's class, confidence and action."""
    if rows.probabilities is not None or rows.score is not None:
        rows = replace(rows, choice=policy.choose(rows.probabilities, rows.score, rows.positive))
    return with_actions(rows, policy)


def with_actions(rows: LabelledPredictions, policy: Policy) -> LabelledPredictions:
    """The rows with the confidence of the classes that they have, and the policy's action."""
    if rows.probabilities is not None:
        rows = replace(rows, confidence=rows.probabilities[np.arange(len(rows)), rows.choice])
    if rows.confidence is None and policy.near is None:
        return rows
    strange = unfamiliar(rows, policy)
    uncertain = policy.doubts(rows.confidence, rows.score) & ~strange
    return replace(rows, uncertain=uncertain, review=uncertain | strange)


def unfamiliar(rows: LabelledPredictions, policy: Policy) -> Bools:
    return np.zeros(len(rows), bool) if rows.novelty is None else policy.is_unfamiliar(rows.novelty)
