"""Things that the user should know. Every stage returns them; only the front ends print."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    images: tuple[str, ...] = ()


def some_of(names: Iterable[object], limit: int = 3) -> str:
    """The first few names and a count of the rest, to go inside a sentence."""
    listed = [str(name) for name in names]
    shown = ", ".join(listed[:limit])
    return shown if len(listed) <= limit else f"{shown} and {len(listed) - limit:,} more"


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}es" if noun.endswith("s") else f"{count:,} {noun}s"


def about_images(kind: str, what: str, images: Iterable[str], advice: str = "") -> list[Finding]:
    """A finding that counts and names the images, or none if there are none."""
    names = tuple(images)
    if not names:
        return []
    message = f"{counted(len(names), 'image')} {what}: {some_of(names)}. {advice}"
    return [Finding(kind, message.strip(), names)]
