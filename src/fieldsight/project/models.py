"""Finding a model by id or folder. It stays light, since `predict` starts here."""

import os
import sqlite3
from pathlib import Path

from fieldsight.errors import FieldsightError
from fieldsight.findings import some_of
from fieldsight.images.formats import PROJECT_FILE
from fieldsight.paths import StrPath, absolute, shown
from fieldsight.project.database import transaction
from fieldsight.runtime.folder import CARD_FILE

DEFAULT_PROJECT = "fieldsight-project"
MODELS_FOLDER = "models"


def model_folder(project: StrPath, model: StrPath | None, *, for_the_field: bool = False) -> Path:
    """The model that was named, or else the newest, or for the field the one that `field_model` picks."""
    if model is not None and (Path(model, CARD_FILE).exists() or len(Path(model).parts) > 1):
        return Path(model)
    with transaction(Path(project, PROJECT_FILE)) as database:
        ids = [row[0] for row in database.execute("SELECT id FROM models ORDER BY number DESC")]
        preferred = field_model(database) if for_the_field else None
    if model is not None:
        # "m3" is enough for "m3-9f2c".
        preferred = next((known for known in ids if str(model) in (known, known.split("-")[0])), None)
        if preferred is None and Path(model).is_dir():
            return Path(model)
        if preferred is None:
            known = f"Its models are {some_of(ids, 8)}." if ids else "It has no models."
            raise FieldsightError(
                f'--model: "{model}" is neither a model folder nor a model in {project}. {known}'
            )
    if not ids:
        raise FieldsightError(
            f"There is no model in {project}. Run fieldsight fit DATA, or pass --project or --model."
        )
    return Path(project, MODELS_FOLDER, preferred or ids[0])


def last_promotion(project: StrPath) -> tuple[int, str] | None:
    """Its number in the ledger, and the model."""
    with transaction(Path(project, PROJECT_FILE)) as database:
        return database.execute(
            "SELECT number, model FROM ledger WHERE event = 'promotion' ORDER BY number DESC"
        ).fetchone()


def project_of_model(project: StrPath, model: Path) -> Path:
    """The project that holds this model folder, unless another is named, so that its ledger counts."""
    owner = absolute(model).parent.parent
    is_named = os.fspath(project) != DEFAULT_PROJECT and Path(project, PROJECT_FILE).is_file()
    return Path(shown(owner) if (owner / PROJECT_FILE).is_file() and not is_named else project)


def field_model(database: sqlite3.Connection) -> str | None:
    """The promoted model, else the newest that met its goal, else the newest."""
    row = (
        database.execute("SELECT model FROM ledger WHERE event = 'promotion' ORDER BY number DESC").fetchone()
        # A model with no goal has not missed one.
        or database.execute("SELECT id FROM models ORDER BY goal_met IS 0, number DESC").fetchone()
    )
    return None if row is None else str(row[0])
