"""The model in service, which follows the project's promotions."""

import logging
import threading
from pathlib import Path

from fieldsight.errors import FieldsightError
from fieldsight.paths import StrPath
from fieldsight.project.models import MODELS_FOLDER, last_promotion, model_folder
from fieldsight.project.trial import load_working

POLL_SECONDS = 0.25

logger = logging.getLogger("fieldsight")


class InService:
    """A batch keeps the model that it began with, so a switch drops nothing."""

    def __init__(self, project: Path, named: StrPath | None) -> None:
        self._project = project
        self._is_pinned = named is not None
        self._promotion = last_promotion(project)  # read first, so that none is missed during the load
        self.model = load_working(model_folder(project, named, for_the_field=True))
        self.problem: str | None = None
        self._stopped = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        if not self._is_pinned:
            self._follower.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._follower.is_alive():
            self._follower.join()

    def _follow(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            try:
                promotion = last_promotion(self._project)
            except FieldsightError:
                continue  # the log's own failure says what is wrong with the database
            if promotion is not None and promotion != self._promotion:
                self._promotion = promotion
                self._switch(promotion[1])

    def _switch(self, name: str) -> None:
        try:
            self.model, self.problem = load_working(self._project / MODELS_FOLDER / name), None
        except FieldsightError as error:
            self.problem = f"The promoted model {name} was refused, and {self.model.id} serves on. {error}"
            logger.error(self.problem)
        else:
            logger.warning("Now serving %s.", name)
