"""`model.json`: everything about a model but its weights."""

import json
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from fieldsight.decision.calibrator import Calibrator
from fieldsight.decision.policy import Policy
from fieldsight.errors import FieldsightError
from fieldsight.images.preprocess import Preprocess
from fieldsight.runtime.folder import CARD_FILE, damaged, read_stored

FORMAT = 2  # 2 only added fields, each with a default
Method = Literal["classifier", "patchcore", "autoencoder"]
STAMPED = ("classes", "preprocess", "calibrator", "policy")  # the graph repeats these


@dataclass(frozen=True)
class Training:
    """What the model learned from, and how."""

    images: dict[str, int]  # by class
    choices: dict[str, float | int | str | bool]  # what the folds chose, and their scores
    group_columns: tuple[str, ...]
    group_pattern: str | None
    infer_groups: bool
    slices: tuple[str, ...]
    seed: int


@dataclass(frozen=True)
class Card:
    format: int
    id: str
    created: str
    method: Method
    backbone: str
    precision: str
    latency_ms: float
    classes: tuple[str, ...]
    normal: str | None
    preprocess: Preprocess
    calibrator: Calibrator
    policy: Policy
    training: Training
    graph_sha256: str
    seen_sha256: str | None = None

    def __post_init__(self) -> None:
        known, policy = range(len(self.classes)), self.policy
        labels = [rule.label for rule in (*policy.rules, policy.otherwise) if rule] + [
            c for cost in policy.costs for c in cost[:2]
        ]
        weighed = known if policy.weights is None else policy.weights
        if len(weighed) != len(known) or any(label not in known for label in labels):
            raise ValueError("its policy does not fit its classes")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("it lists a class twice")
        if not 0 < self.calibrator.temperature < math.inf or self.normal not in (None, *self.classes):
            raise ValueError("its temperature or its good class is not valid")
        if self.is_detector and (self.classes[:1], len(self.classes)) != ((self.normal,), 2):
            raise ValueError("a detector's classes are the good one and one other")
        if not re.fullmatch(r"\w[\w -]{0,63}", self.id, re.ASCII):  # it goes into the names of files
            raise ValueError("its id is not a plain name")

    @property
    def is_detector(self) -> bool:
        return self.method != "classifier"

    def to_json(self) -> str:
        return TypeAdapter(Card).dump_json(self, indent=2).decode()


def read_card(folder: Path) -> Card:
    file = folder / CARD_FILE
    if not os.path.lexists(file):
        raise FieldsightError(
            f"{folder} is not a model: cannot read {CARD_FILE}. Copy the whole model folder."
        )
    content = read_stored(file)
    try:
        version = json.loads(content)["format"]
        if version > FORMAT:
            raise FieldsightError(
                f"{folder} has model format {version}; this fieldsight reads up to {FORMAT}. Upgrade it."
            )
        return TypeAdapter(Card).validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(file, f"{'.'.join(map(str, first['loc']))}: {first['msg']}".lstrip(": ")) from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(file, "it is not a model's JSON") from error
