"""Long loops report here. Nothing is shown unless a front end listens."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

# Called with the task's name, the items done, and their total where it is known.
listener: ContextVar[Callable[[str, int, int | None], None] | None] = ContextVar("listener", default=None)


def announce(task: str, done: int = 0, total: int | None = None) -> None:
    if notify := listener.get():
        notify(task, done, total)


def tracked(items: Iterable[Item], task: str, total: int | None = None) -> Iterator[Item]:
    for done, item in enumerate(items, 1):
        announce(task, done, total)
        yield item
