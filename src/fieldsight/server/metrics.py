"""Prometheus metrics. No label takes a client's text, so their number is bounded."""

from collections.abc import Callable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: Any = {"namespace": "fieldsight", "registry": self.registry}
        self._own = own
        self._requests = Counter("requests", "Answers of /predict.", ["status"], **own)
        self._seconds = Histogram("request_seconds", "From request to answer.", buckets=SECONDS, **own)
        self._decisions = Counter("decisions", "Logged.", ["model", "predicted", "action", "reason"], **own)
        self.batch_sizes = Histogram("batch_size", "Images in one run.", buckets=(1, 2, 3, 4), **own)

    def answered(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)

    def decided(self, row: Mapping[str, Any]) -> None:
        self._decisions.labels(row["model"], row["predicted"] or "", row["action"], row["reason"]).inc()

    def follow(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(name, meaning, **self._own).set_function(read)
