"""The parts of a running server, which its routes share."""

from pathlib import Path

from fieldsight.project.log import DecisionLog
from fieldsight.project.reviews import OPEN_STATES, Reviews
from fieldsight.server.access import Access
from fieldsight.server.engine import Engine
from fieldsight.server.limits import Limits
from fieldsight.server.metrics import Metrics
from fieldsight.server.switching import InService


class Service:
    def __init__(
        self, project: Path, in_service: InService, log: DecisionLog, access: Access, limits: Limits
    ) -> None:
        self.project = project
        self.in_service = in_service
        self.access = access
        self.limits = limits
        self.reviews = Reviews(project)
        self.metrics = Metrics()
        self.engine = Engine(lambda: in_service.model, log, limits, self.metrics)
        for name, meaning, read in (
            ("queued_images", "Accepted and not yet answered.", lambda: self.engine.pending),
            ("log_writable", "0 while decisions cannot be logged.", lambda: not self.engine.log_problem),
            ("keeping_pictures", "0 while pictures are not kept.", lambda: not log.picture_problem),
            ("kept_bytes", "The size of the kept pictures.", lambda: log.kept_bytes),
            ("model_refused", "1 while the promoted model is refused.", lambda: bool(in_service.problem)),
            ("open_cases", "Pictures that wait for a reviewer.", self._open_cases),
        ):
            self.metrics.follow(name, meaning, read)

    def notices(self) -> list[str]:
        """What is wrong now."""
        problems = (self.engine.log_problem, self.engine.log.picture_problem, self.in_service.problem)
        return [problem for problem in problems if problem]

    def _open_cases(self) -> float:
        if self.engine.log_problem:
            return float("nan")
        counts = self.reviews.counts()
        return sum(counts[state] for state in OPEN_STATES)
