"""From probabilities or scores to a class and an action."""

from dataclasses import dataclass, field

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.decision.goal import Goal, Promise

UNCERTAIN_BELOW = 0.8


@dataclass(frozen=True)
class Rule:
    """Claims the images whose evidence for a class, or against the good class, reaches a threshold."""

    label: int
    against: bool  # the rule flags "anything but `label`"
    threshold: float

    def on_score_scale(self, positive: int | None) -> float:
        return self.threshold if (self.label == positive) != self.against else -self.threshold

    def evidence(self, probabilities: Floats | None, score: Floats | None, positive: int | None) -> Floats:
        if score is not None:
            return score if (self.label == positive) != self.against else -score
        assert probabilities is not None
        if not self.against:
            return probabilities[:, self.label]
        # Summing the others keeps the precision that 1 - p loses when p is near 1.
        return probabilities[:, : self.label].sum(axis=1) + probabilities[:, self.label + 1 :].sum(axis=1)


@dataclass(frozen=True)
class Policy:
    """The first rule that claims an image decides it. Other images get their best class.

    That is the class of least expected cost if there are costs, else the one of largest weighted
    probability. `otherwise` replaces it where the rules alone are to draw the line.
    """

    weights: tuple[float, ...] | None = None
    costs: tuple[tuple[int, int, float], ...] = ()  # true, predicted, cost; other errors cost 1
    rules: tuple[Rule, ...] = ()
    otherwise: Rule | None = None
    uncertain_below: float = UNCERTAIN_BELOW
    unfamiliar_above: float | None = None  # a distance from the nearest training image
    near: tuple[float, float] | None = None  # the scores around a detector's threshold that are uncertain
    goal: Goal = field(default_factory=Goal)
    promises: tuple[Promise, ...] = ()

    def choose(
        self, probabilities: Floats | None, score: Floats | None = None, positive: int | None = None
    ) -> Ints:
        merit = self._merit(probabilities, score)
        choice = merit.argmax(axis=1)
        for rule in reversed([*self.rules, *([self.otherwise] if self.otherwise else [])]):
            rows = np.flatnonzero(rule.evidence(probabilities, score, positive) >= rule.threshold)
            if rule.against:
                others = merit[rows]
                others[:, rule.label] = -np.inf
                choice[rows] = others.argmax(axis=1)
            else:
                choice[rows] = rule.label
        return choice

    def is_uncertain(self, confidence: Floats) -> Bools:
        return ~(confidence >= self.uncertain_below)

    def near_threshold(self, score: Floats) -> Bools:
        low, high = self.near or (np.inf, np.inf)
        return (low < score) & (score < high)

    def doubts(self, confidence: Floats | None, score: Floats | None) -> Bools:
        """Which images are uncertain, by whichever of the two the model gives."""
        if score is None:
            assert confidence is not None
            return self.is_uncertain(confidence)
        return self.near_threshold(score) | (confidence is not None and self.is_uncertain(confidence))

    def is_unfamiliar(self, novelty: Floats) -> Bools:
        return ~(novelty <= (np.inf if self.unfamiliar_above is None else self.unfamiliar_above))

    def cost_matrix(self, classes: int) -> Floats:
        matrix = 1 - np.eye(classes)
        for truth, choice, cost in self.costs:
            matrix[truth, choice] = cost
        return matrix

    def _merit(self, probabilities: Floats | None, score: Floats | None) -> Floats:
        if probabilities is None:
            assert score is not None
            return np.zeros((len(score), 2))
        if self.costs:
            merit = -probabilities @ self.cost_matrix(probabilities.shape[1])
        elif self.weights is not None:
            merit = probabilities[:, : len(self.weights)] * np.array(self.weights)
        else:
            return probabilities
        # A test may add classes after the model's own, which it can never answer.
        return merit if self.weights is None else merit[:, : len(self.weights)]
