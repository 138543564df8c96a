"""Building one candidate backbone, timing it as it would ship, and scoring it in folds of train."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np

from fieldsight.arrays import Pixels
from fieldsight.cache import Cache
from fieldsight.dataset.dataset import Dataset
from fieldsight.errors import needing
from fieldsight.findings import Finding, counted
from fieldsight.graphs.quantise import ever_more_careful
from fieldsight.images.decode import decode
from fieldsight.methods.classifier import macro_recall, pose, taking_turns
from fieldsight.methods.describer import training_pixels
from fieldsight.methods.job import Job, Network
from fieldsight.methods.kernel_head import RIDGES, Recipe, fit_head
from fieldsight.methods.stand_in import stand_in
from fieldsight.nets.catalogue import Backbone, backbone_graph
from fieldsight.parallel import map_ordered, widest
from fieldsight.progress import announce
from fieldsight.runtime.session import Session, median_ms

CACHE_NAME = "scaled-backbones-1"
ALLOWED_LOSS = 0.01  # of accuracy, and of macro recall, from int8
CALIBRATION_IMAGES, RECOVERY_IMAGES, SCORED_IMAGES = 96, 400, 2500
CENTRES = 1024  # half a model's, for an eighth of the time
REFUSED = "int8_refused"
TIMINGS = 3
CORE_EFFICIENCY = 0.7  # two virtual cores extract features 1.4 times as fast as one


@dataclass(frozen=True)
class Score:
    images: int
    macro_recall: float
    accuracy: float
    log_loss: float

    def lost_against(self, exact: "Score") -> float:
        return max(exact.macro_recall - self.macro_recall, exact.accuracy - self.accuracy)


@dataclass(frozen=True)
class Trial:
    backbone: Backbone
    precision: str
    graph: bytes = field(repr=False)


class Bench:
    """`slowdown` gives, by precision, another device's time over this machine's."""

    def __init__(self, job: Job, slowdown: Mapping[str, float] | None = None) -> None:
        self.job = job
        self._slowdown = slowdown or {}
        self.score = cache(self._score)
        self.latency_ms = cache(self.measure)
        self._one_core_ms = cache(self._time_on_one_core)
        self.exact = cache(self._exact)
        self.boldest = cache(lambda backbone: next(self.rounded(self.exact(backbone))))

    def network(self, trial: Trial) -> Network:
        backbone = trial.backbone
        scaling = {"depth": backbone.depth, "width": backbone.width, "lean": backbone.lean}
        choices: dict[str, float | int | str | bool] = dict(
            scaling if backbone.is_scaled or backbone.lean else {}
        )
        return Network(
            backbone.name, trial.precision, self.job.extractor(trial.graph, backbone.size), choices
        )

    def rounded(self, exact: Trial) -> Iterator[Trial]:
        """In int8, with more and more layers left in float."""
        announce("Calibrating int8")
        for graph in ever_more_careful(exact.graph, self._pixels(exact.backbone.size, CALIBRATION_IMAGES)):
            yield replace(exact, precision="int8", graph=graph)

    def loss(self, rounded: Trial, images: int) -> float:
        return self.score(rounded, images).lost_against(self.score(self.exact(rounded.backbone), images))

    def int8_finding(self, rounded: Trial, images: int) -> Finding:
        low, high = self.score(rounded, images), self.score(self.exact(rounded.backbone), images)
        figures = (
            f"In folds of {counted(low.images, 'training image')}, int8 has accuracy {low.accuracy:.3f} and "
            f"macro recall {low.macro_recall:.3f}, where fp32 has {high.accuracy:.3f} and "
            f"{high.macro_recall:.3f}."
        )
        if low.lost_against(high) < ALLOWED_LOSS:
            return Finding("int8", figures)
        return Finding(REFUSED, f"{figures} That is a point or more, so the model is in fp32.")

    def untrained(self, backbone: Backbone) -> Trial:
        """Fit only to be timed, if it is scaled."""
        if not backbone.is_scaled:
            return self.exact(backbone)
        return Trial(backbone, "fp32", self._scaled(backbone, trained=False))

    def seconds_an_image(self, trial: Trial, views: int) -> float:
        """To extract its features, with every core at work."""
        decoding, running = self._one_core_ms(trial)
        return (decoding + views * running) / 1000 / max(1, CORE_EFFICIENCY * widest().cores)

    def measure(self, trial: Trial) -> float:
        """From decoded pixels to decision, under a head as large as the real one will be."""
        train = self.job.train.dataset
        model = stand_in(self.network(trial), len(train), train.labels().names)
        here = model.measure_latency(self.typical_image, TIMINGS)
        slowdown = self._slowdown.get(trial.precision) or max(self._slowdown.values(), default=1)
        return round(here * slowdown, 2)

    @cached_property
    def typical_path(self) -> str:
        by_area = np.argsort(self.job.train.records["size"].prod(axis=1), kind="stable")
        return self.job.train.dataset["path"][by_area[len(by_area) // 2]]

    @cached_property
    def typical_image(self) -> Pixels:
        return decode(self.typical_path, max_megapixels=self.job.max_megapixels).pixels

    def _time_on_one_core(self, trial: Trial) -> tuple[float, float]:
        preprocess = self.job.preprocess(trial.backbone.size, trial.backbone.size)
        session, start = Session(trial.graph, ["features"]), time.perf_counter()
        image = preprocess(self.typical_path, self.job.max_megapixels)[None]
        return 1000 * (time.perf_counter() - start), median_ms(lambda: session.run(image))

    def _exact(self, backbone: Backbone) -> Trial:
        if not backbone.is_scaled:
            return Trial(backbone, "fp32", backbone_graph(backbone))
        inputs = (backbone, self.job.preprocess(1, 1), self.job.seed, self._sample(RECOVERY_IMAGES)["hash"])
        key, stored = hashlib.sha256(repr(inputs).encode()).hexdigest(), Cache(self.job.cache, CACHE_NAME)
        for _, graph in stored.read([key]):
            return Trial(backbone, "fp32", graph)
        graph = self._scaled(backbone, trained=True)
        stored.write([(key, graph)])
        return Trial(backbone, "fp32", graph)

    def _scaled(self, backbone: Backbone, *, trained: bool) -> bytes:
        with needing("train"):
            from fieldsight.nets.recovery import export_scaled
        images = self._pixels(backbone.size, RECOVERY_IMAGES if trained else 1)
        return export_scaled(backbone, images, self.job.seed, trained=trained)

    def _score(self, trial: Trial, images: int) -> Score:
        sample = self._sample(images)
        _, problem = pose(
            sample,
            self.job.extractor(trial.graph, trial.backbone.size),
            1,
            CENTRES,
            self.job.seed,
            guarded=False,
        )
        head = fit_head(problem, Recipe(), RIDGES[1:2])
        right = (head.fold_logits.argmax(axis=1) == problem.labels)[head.scored]
        return Score(
            len(sample),
            macro_recall(head, problem, 1) or 0,
            float(right.sum() / max(len(right), 1)),
            head.loss,
        )

    def _sample(self, images: int) -> Dataset:
        train = self.job.train.dataset
        labels = train.labels()
        return train.take(taking_turns(labels.codes, max(images, len(labels.names)), self.job.seed))

    def _pixels(self, size: int, images: int) -> list[Pixels]:
        read = partial(training_pixels, self.job.preprocess(size, size), self.job.max_megapixels)
        return list(map_ordered(read, self._sample(images)["path"]))
