"""The ladder's steps on frozen backbones, which group folds decide."""

import time
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from fieldsight.methods.classifier import Classifier, flipped_views, pose
from fieldsight.methods.frozen import LARGER, fit_frozen
from fieldsight.methods.job import Job, Network
from fieldsight.methods.kernel_head import Problem, Recipe, fit_head
from fieldsight.nets.catalogue import Backbone, backbone_graph
from fieldsight.progress import announce
from fieldsight.runtime.session import Session
from fieldsight.training.story import Rung

CENTRES = 1024
HIGHER_SIZE = 320
REMEDIES: dict[str, dict[str, Any]] = {
    "none": {"weighted": False, "remedy": ""},
    "weights": {"weighted": True, "remedy": ""},
    "oversample": {"weighted": True, "remedy": "oversample"},
    "focal": {"weighted": True, "remedy": "focal"},
}
HARMLESS = 1.05  # flips may raise the folds' loss by this much: a trained network needs them more than a head
# Of the time that is left and of the latency budget. The rest is for the fine-tuned network.
MOST_TIME, MOST_LATENCY = 0.25, 0.45
# A higher resolution must leave this much time for each training image, about ten epochs on two cores.
SECONDS_AN_IMAGE = 0.2


@dataclass(frozen=True)
class Standing:
    """The best frozen classifier so far."""

    network: Network
    classifier: Classifier

    @property
    def size(self) -> int:
        return self.network.extractor.preprocess.width

    @property
    def recipe(self) -> Recipe:
        choices: dict[str, Any] = self.classifier.summary.choices
        return Recipe(
            **{field.name: choices[field.name] for field in fields(Recipe) if field.name in choices}
        )


class CheapSteps:
    def __init__(self, job: Job, standing: Standing, deadline: float) -> None:
        self.job, self.standing, self.deadline = job, standing, deadline
        self.rungs: list[Rung] = []
        self.problem = self._posed(standing.network, flipped_views(job.train.dataset))
        self._recipe = replace(standing.recipe, views=1, own_weight=1)
        self._loss = self._fold_loss(self.problem)

    def compare_remedies(self) -> None:
        """For the frozen classifier's head, unless the user chose one."""
        shares = self.problem.shares
        if self.job.imbalance != "auto" or shares.max() < 1.2 * shares.min():
            return
        announce("Comparing remedies for imbalance")
        losses, seconds = {}, {}
        for name, change in REMEDIES.items():
            start = time.monotonic()
            losses[name], seconds[name] = self._fold_loss(self.problem, **change), time.monotonic() - start
        best = min(losses, key=losses.__getitem__)
        self.rungs += [
            Rung(f"imbalance: {name}", "folds", losses["none"], losses[name], name == best, seconds[name])
            for name in list(REMEDIES)[1:]
        ]
        if REMEDIES[best]["remedy"]:
            self.job = replace(self.job, imbalance=best)

    def flips(self) -> int:
        """How many of the flipped views do no harm: none, the mirror image, or all."""
        allowed = 1
        for views, step in ((2, "mirror images"), (4, "upside down and half turns")):
            if views > self.problem.images.norms.shape[1]:
                break
            start, loss = time.monotonic(), self._fold_loss(self.problem, views=views)
            harmless = loss <= HARMLESS * self._loss + 0.01
            self.rungs.append(
                Rung(
                    step,
                    "folds",
                    self._loss,
                    loss,
                    harmless,
                    time.monotonic() - start,
                    "kept unless they do harm",
                )
            )
            if not harmless:
                break
            allowed = views
        return allowed

    def climb(self, *, open_choice: bool) -> Standing:
        """Each candidate is tried on unflipped images alone, and only the winner is fitted in full."""
        job, best = self.job, self.standing.network
        native = job.region[2:] if job.region else np.median(job.train.records["size"], axis=0)
        higher = min(HIGHER_SIZE, int(np.sqrt(np.prod(native)) / 16 + 0.5) * 16)
        if open_choice and not job.backbone:
            best = self._tried("a stronger backbone", best, Backbone(LARGER.name, self.standing.size))
        if (
            open_choice
            and higher > 1.2 * self.standing.size
            and self.deadline - time.monotonic() > SECONDS_AN_IMAGE * len(job.train.dataset)
        ):
            best = self._tried("a higher resolution", best, Backbone(best.name, higher))
        if best is self.standing.network and job.imbalance not in ("oversample", "focal"):
            return self.standing
        return Standing(*fit_frozen(replace(job, backbone=best.name), best))

    def _tried(self, step: str, best: Network, backbone: Backbone) -> Network:
        start, job, before = time.monotonic(), self.job, self._loss
        graph = backbone_graph(backbone)
        ms = Session(graph, ["features"]).latency(np.zeros((backbone.size, backbone.size, 3), np.uint8))
        step = f"{step}: {backbone.name.partition('.')[0]} at {backbone.size} px"
        needed = 15 + (1 + flipped_views(job.train.dataset)) * len(job.train.dataset) * ms / 1000
        if ms > MOST_LATENCY * job.budget_ms or needed > MOST_TIME * (self.deadline - start):
            why = "too slow for the latency budget" if ms > MOST_LATENCY * job.budget_ms else "no time"
            self.rungs.append(Rung(step, "folds", before, None, False, time.monotonic() - start, why))
            return best
        network = Network(backbone.name, "fp32", job.extractor(graph, backbone.size))
        loss = self._fold_loss(self._posed(network, 1))
        self.rungs.append(Rung(step, "folds", before, loss, loss < before, time.monotonic() - start))
        self._loss = min(loss, before)
        return network if loss < before else best

    def _posed(self, network: Network, views: int) -> Problem:
        return pose(self.job.train.dataset, network.extractor, views, CENTRES, self.job.seed, guarded=False)[
            1
        ]

    def _fold_loss(self, problem: Problem, **change: Any) -> float:
        return fit_head(problem, replace(self._recipe, **change), (self._recipe.ridge,)).loss
