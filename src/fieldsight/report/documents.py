"""Markdown documents: the datasheet, and each model's card."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fieldsight.evaluation.results import Evaluation
from fieldsight.findings import Finding
from fieldsight.report.pages import templates
from fieldsight.report.wording import METRIC_NAMES, verdict
from fieldsight.runtime.card import Card

DATASHEET_FILE = "DATASHEET.md"
MEASURED = re.compile(r"<!-- measured: (\w+)[^>]*-->(?:(?!<!-- measured: ).)*?<!-- end: \1 -->", re.DOTALL)
UNANSWERED = re.compile(r"^### (.+)\n(?:(?!^#).*\n)*?_Not answered yet\._", re.MULTILINE)


@dataclass(frozen=True)
class Example:
    id: str
    picture: str
    rival: str | None  # the class that it is nearly taken for


def model_card(card: Card, validation: Evaluation, findings: Sequence[Finding]) -> str:
    return _render(
        "model_card.md",
        card=card,
        validation=validation,
        verdict=verdict(validation),
        names=METRIC_NAMES,
        findings=findings,
        datasheet=f"../../{DATASHEET_FILE}",
    )


def datasheet_text(earlier: str | None, **facts: Any) -> str:
    """Only the marked, measured parts of an earlier datasheet are replaced.

    One whose marks are gone is added anew.
    """
    fresh = _render("datasheet.md", **facts)
    if earlier is None:
        return fresh
    parts = {match[1]: match[0] for match in MEASURED.finditer(fresh)}
    updated = MEASURED.sub(lambda match: parts.pop(match[1], match[0]), earlier)
    return updated + "".join(f"\n{part}\n" for part in parts.values())


def open_questions(datasheet: str) -> list[str]:
    return UNANSWERED.findall(datasheet)


def _render(name: str, **values: Any) -> str:
    return templates().get_template(name).render(text=_as_text, **values)


def _as_text(value: object) -> str:
    """Users' text, which must not become markup."""
    escaped = re.sub(r"[\\`*\[\]|#~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
