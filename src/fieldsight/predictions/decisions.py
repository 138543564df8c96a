"""What a model decided about images that have no label."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from fieldsight.arrays import Floats
from fieldsight.findings import Finding

AUTO, REVIEW = "auto", "review"
UNCERTAIN, UNFAMILIAR, UNREADABLE = "uncertain", "unfamiliar", "unreadable"
ANOMALOUS = "anomalous"  # a detector's second class
MEASURES = ("score", "peak_x", "peak_y", "box_x", "box_y", "box_width", "box_height")
TEXTS = ("path", "predicted", "action", "reason", "model")
DECIMALS = 6


@dataclass(frozen=True)
class Predictions:
    """One row per input, with each column as an attribute. Numbers are NaN for an unreadable image."""

    classes: list[str]
    path: list[str | None]  # None for an image in memory
    predicted: list[str | None]
    confidence: Floats
    action: list[str]
    reason: list[str]
    model: list[str]
    probabilities: Floats  # (rows, classes); a detector has no columns here until it has seen defects
    findings: list[Finding]
    measures: dict[str, Floats] = field(default_factory=dict)  # a detector's MEASURES

    @classmethod
    def joined(cls, classes: list[str], parts: Sequence["Predictions"]) -> "Predictions":
        def chained(name: str) -> list[Any]:
            return [value for part in parts for value in getattr(part, name)]

        return cls(
            classes,
            confidence=np.concatenate([np.empty(0), *(part.confidence for part in parts)]),
            probabilities=np.concatenate(
                [part.probabilities for part in parts] or [np.empty((0, len(classes)))]
            ),
            measures={
                name: np.concatenate([part.measures[name] for part in parts])
                for name in (parts[0].measures if parts else ())
            },
            **{name: chained(name) for name in (*TEXTS, "findings")},
        )

    @classmethod
    def unpacked(cls, content: bytes) -> "Predictions":
        fields = json.loads(content)
        arrays = {name: np.array(fields[name]) for name in ("confidence", "probabilities")}
        measures = {name: np.array(values) for name, values in fields["measures"].items()}
        findings = [Finding(kind, message, tuple(images)) for kind, message, images in fields["findings"]]
        return cls(**fields | arrays | {"measures": measures, "findings": findings})

    def packed(self) -> bytes:
        fields = vars(self) | {"findings": list(map(astuple, self.findings))}
        return json.dumps(fields, default=np.ndarray.tolist).encode()

    def take(self, rows: list[int]) -> "Predictions":
        paths = {self.path[row] for row in rows}
        return Predictions(
            self.classes,
            confidence=self.confidence[rows],
            probabilities=self.probabilities[rows],
            findings=[finding for finding in self.findings if paths.issuperset(finding.images)],
            measures={name: values[rows] for name, values in self.measures.items()},
            **{name: [getattr(self, name)[row] for row in rows] for name in TEXTS},
        )

    def __len__(self) -> int:
        return len(self.action)

    def __getattr__(self, name: str) -> Floats:
        if name in MEASURES and name in self.measures:
            return self.measures[name]
        if name.startswith("prob.") and name[5:] in self.prob:
            return self.prob[name[5:]]
        raise AttributeError(name)

    @property
    def prob(self) -> dict[str, Floats]:
        return dict(zip(self.classes, self.probabilities.T, strict=False))

    @property
    def columns(self) -> list[str]:
        return [
            "path",
            "predicted",
            "confidence",
            "action",
            "reason",
            "model",
            *self.measures,
            *(f"prob.{name}" for name in self.prob),
        ]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The rows as they are written, with None for NaN."""
        columns = self.columns
        numbers = np.round(
            np.column_stack([self.confidence, *self.measures.values(), self.probabilities]), DECIMALS
        )
        for row, (confidence, *rest) in enumerate(
            np.where(np.isnan(numbers), np.array(None), numbers).tolist()
        ):
            cells = (
                self.path[row],
                self.predicted[row],
                confidence,
                self.action[row],
                self.reason[row],
                self.model[row],
            )
            places = [None if pixel is None else int(pixel) for pixel in rest[1 : len(self.measures)]]
            rest[1 : 1 + len(places)] = places
            yield dict(zip(columns, (*cells, *rest), strict=True))
