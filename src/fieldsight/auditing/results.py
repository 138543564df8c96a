"""What an audit finds."""

from dataclasses import dataclass, field

from fieldsight.auditing.composition import Coverage, Shortcut
from fieldsight.auditing.duplicates import DuplicateSet
from fieldsight.auditing.labels import LabelIssue
from fieldsight.auditing.noise import Noise
from fieldsight.auditing.quality import QualityIssue
from fieldsight.dataset.reading import Unreadable
from fieldsight.findings import Finding


@dataclass(frozen=True, kw_only=True)
class Audit:
    images: int = 0  # readable ones
    groups: int | None = None
    classes: dict[str, int] = field(default_factory=dict)
    duplicates: list[DuplicateSet] = field(default_factory=list)
    label_issues: list[LabelIssue] = field(default_factory=list)
    quality: list[QualityIssue] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    shortcuts: list[Shortcut] = field(default_factory=list)
    noise: Noise | None = None
    report: str | None = None
    findings: list[Finding] = field(default_factory=list)
