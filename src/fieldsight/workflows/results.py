"""Results that several commands return. In a notebook each shows its report."""

from dataclasses import dataclass, field
from typing import Any, Self

from fieldsight.dataset.dataset import PartSize
from fieldsight.evaluation.results import Evaluation, Metrics
from fieldsight.findings import Finding
from fieldsight.training.story import Rung


@dataclass(frozen=True, kw_only=True, repr=False)
class EvaluationResult(Evaluation):
    report: str | None = None

    @classmethod
    def of(cls, evaluation: Evaluation, **changes: Any) -> Self:
        return cls(**(vars(evaluation) | changes))

    def _repr_html_(self) -> str:
        from fieldsight.report.pages import evaluation_page, for_notebook

        return for_notebook(evaluation_page(self, "Evaluation"))


@dataclass(frozen=True, kw_only=True, repr=False)
class TestResult(EvaluationResult):
    __test__ = False  # not for pytest to collect

    model: str
    looks: int  # at these images, this one included
    untouched: bool  # no look came before the model was fitted
    drop: Metrics | None = (
        None  # on fresh DATA: validation's figure minus its, over the classes that both hold
    )
    validation_metrics: Metrics | None = None  # over those classes


@dataclass(frozen=True, kw_only=True)
class FitResult:
    model: str
    folder: str
    method: str
    method_reason: str
    backbone: str
    precision: str
    latency_ms: float
    splits: dict[str, PartSize]
    validation: EvaluationResult
    report: str
    findings: list[Finding]
    ladder: list[Rung] = field(default_factory=list)  # the steps that --time tried

    def _repr_html_(self) -> str:
        return self.validation._repr_html_()
