"""What a method may read: training images and the user's wishes, and nothing that is held out."""

from dataclasses import dataclass, field
from pathlib import Path

from fieldsight.dataset.reading import Surveyed
from fieldsight.findings import Finding
from fieldsight.images.preprocess import Preprocess, Region, training_range
from fieldsight.runtime.features import Extractor

LATENCY_BUDGET_MS = 33.0


@dataclass(frozen=True)
class Job:
    train: Surveyed
    cache: Path | None
    max_megapixels: float
    seed: int = 0
    region: Region | None = None
    backbone: str | None = None
    imbalance: str = "auto"
    latency: float | None = None  # milliseconds, where the user stated a budget
    precision: str = "auto"
    prune: float | None = None
    robust: bool = False

    @property
    def budget_ms(self) -> float:
        return self.latency or LATENCY_BUDGET_MS

    def preprocess(self, width: int, height: int) -> Preprocess:
        return Preprocess(width, height, self.region, training_range(self.train.records["value_range"]))

    def extractor(self, graph: bytes, size: int) -> Extractor:
        return Extractor(graph, self.preprocess(size, size), self.cache, self.max_megapixels)


@dataclass(frozen=True)
class Network:
    """A backbone, ready to carry a head."""

    name: str
    precision: str
    extractor: Extractor
    choices: dict[str, float | int | str | bool] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
