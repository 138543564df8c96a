"""The exceptions that fieldsight raises. Each message says what happened, where, and what to do."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class FieldsightError(Exception):
    """Something that the user can mend. The command prints it and exits with status 2."""


class UnreadableImageError(FieldsightError):
    """One image cannot be turned into pixels. The message is the reason, without the file's name."""


def check_keywords(given: Iterable[str], known: type) -> None:
    """Refuse a misspelt option, as Python would for named parameters."""
    if unknown := set(given) - set(known.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def check_seed(seed: int) -> None:
    if seed < 0:
        raise FieldsightError(f"--seed takes a whole number from 0, not {seed}.")


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs the extra."""
    try:
        yield
    except ImportError as error:
        raise FieldsightError(
            f"This needs the {extra} extra ({error}). In a checkout of fieldsight, run: "
            f'pip install ".[{extra}]"'
        ) from error
