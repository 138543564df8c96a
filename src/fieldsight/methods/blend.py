"""A fine-tuned network beside a frozen classifier, in one graph."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import compose
from scipy import special

from fieldsight.arrays import Floats, Ints
from fieldsight.methods.building import Builder
from fieldsight.methods.link import fit_link

NETWORK_SHARES = (0.3, 0.55, 0.8)


@dataclass(frozen=True)
class Blend:
    """logits = (1 - share) x the frozen classifier's + share x (slope x the network's + bias)."""

    share: float
    slope: float
    bias: Floats

    def __call__(self, frozen: Floats, network: Floats) -> Floats:
        return (1 - self.share) * frozen + self.share * (self.slope * network + self.bias)

    def graph(self, frozen: bytes, network: bytes) -> bytes:
        model, other = (onnx.load_from_string(graph) for graph in (frozen, network))
        tuned = compose.add_prefix_graph(other.graph, "tuned/", rename_inputs=False)
        nodes = list(model.graph.node)
        last = next(place for place, node in enumerate(nodes) if "logits" in node.output)
        nodes[last].output[0] = "frozen_logits"
        model.graph.ClearField("node")
        model.graph.node.extend([*nodes[: last + 1], *tuned.node])
        model.graph.initializer.extend(tuned.initializer)
        build = Builder(model.graph, "blend")
        added = build.node(
            "Add", build.node("Mul", "tuned/logits", self.share * self.slope), self.share * self.bias
        )
        build.node("Add", build.node("Mul", "frozen_logits", 1 - self.share), added, name="logits")
        model.graph.node.extend(nodes[last + 1 :])
        return model.SerializeToString()


@dataclass(frozen=True)
class Yardstick:
    """Some training images, on which candidates are compared."""

    labels: Ints
    shares: Floats  # of each class in training

    def loss(self, logits: Floats) -> float:
        """The log loss, with every class weighing the same."""
        logs = special.log_softmax(logits - np.log(self.shares), axis=1)[np.arange(len(logits)), self.labels]
        return float(-np.average(logs, weights=1 / np.bincount(self.labels)[self.labels]))

    def alone(self, network: Floats) -> Blend:
        """The network with its confidence and its bias towards common classes set right."""
        offsets = np.log(self.shares)
        present = np.unique(self.labels)
        if len(present) < 2:
            return Blend(1, 1, np.zeros(len(offsets)))
        counts = np.bincount(self.labels)[present]
        link = fit_link(
            (network - offsets)[:, present], np.searchsorted(present, self.labels), counts / counts.sum()
        )
        # What the link adds to these images' own prevalence; a class that they lack gets nothing.
        extra = np.zeros(len(offsets))
        extra[present] = link.bias - np.log(counts / counts.sum())
        extra[present] -= extra[present].mean()
        return Blend(1, link.slope, (1 - link.slope) * offsets + extra)

    def best_blend(self, frozen: Floats, network: Floats) -> tuple[Blend, float]:
        alone = self.alone(network)
        blends = [Blend(share, alone.slope, alone.bias) for share in NETWORK_SHARES]
        return min(
            ((blend, self.loss(blend(frozen, network))) for blend in blends), key=lambda found: found[1]
        )

    def cross_fitted(self, frozen: Floats, network: Floats, folds: Ints) -> Floats:
        """Each fold's logits under the blend that the other folds pick without it."""
        logits = np.full(frozen.shape, np.nan)
        for fold in np.unique(folds):
            if (others := folds != fold).any():
                rest = Yardstick(self.labels[others], self.shares)
                blend = rest.best_blend(frozen[others], network[others])[0]
                logits[~others] = blend(frozen[~others], network[~others])
        return logits
