"""What `stress` finds. A `drop` is the reference's figure minus this one's, so a rise is negative."""

from dataclasses import dataclass

from fieldsight.evaluation.results import Metrics
from fieldsight.findings import Finding


@dataclass(frozen=True)
class Corrupted:
    name: str
    severity: int
    metrics: Metrics
    drop: Metrics  # from the same images, clean


@dataclass(frozen=True)
class Family:
    """Several corruptions together, at every severity that was run."""

    name: str
    corruptions: list[str]
    metrics: Metrics
    drop: Metrics


@dataclass(frozen=True)
class Limit:
    claim: str
    holds_up_to: dict[str, int]  # by corruption, the last severity before the first failure; 0 if none


@dataclass(frozen=True)
class HeldOut:
    column: str
    value: str
    images: int
    groups: int
    metrics: Metrics  # from a fit that saw no image with this value
    mixed: Metrics  # of the same images, from fits that saw others with it
    drop: Metrics


@dataclass(frozen=True, kw_only=True)
class Stress:
    model: str
    verdict: list[str]
    images: int
    groups: int
    validation_images: int
    sample: dict[str, int]  # by class
    size: tuple[int, int]  # the width and height at which images were corrupted
    clean: Metrics
    corruptions: list[Corrupted]
    families: list[Family]
    limits: list[Limit]
    held_out: list[HeldOut]
    report: str
    findings: list[Finding]
