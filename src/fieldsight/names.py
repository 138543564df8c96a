"""How names of classes and files compare and sort."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

NORMAL_NAMES = ("good", "ok", "normal")

Names = str | Sequence[str] | None  # an option that takes one name or several


def names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def name_key(name: str) -> str:
    """What two spellings of one name share: case, spacing, Unicode form and a final stop do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts `2` before `10`, and `b` before `C`."""
    parts = re.split(r"([0-9]{1,18})", text.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], text


def default_normal(classes: Iterable[str]) -> str | None:
    """The good class, if exactly one is called so."""
    named = [name for name in classes if name_key(name) in NORMAL_NAMES]
    return named[0] if len(named) == 1 else None
