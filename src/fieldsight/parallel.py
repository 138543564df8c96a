"""The one map that spreads work, over this machine's cores or over a cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Start = Callable[[Item], Callable[[], Result]]  # starts on an item, and returns what waits for its result
AHEAD = 3  # items for each core


class Workers(Protocol):
    @property
    def cores(self) -> int: ...

    def running(self, function: Callable[[Item], Result]) -> AbstractContextManager[Start[Item, Result]]: ...


cluster: ContextVar[Workers | None] = ContextVar("cluster", default=None)


@dataclass(frozen=True)
class Known(Generic[Result]):
    """Stands among the items for one whose result needs no work."""

    result: Result


class Threads:
    @property
    def cores(self) -> int:
        return usable_cores()

    @contextmanager
    def running(self, function: Callable[[Item], Result]) -> Iterator[Start[Item, Result]]:
        pool = ThreadPoolExecutor(self.cores)
        try:
            yield lambda item: pool.submit(function, item).result
        finally:
            pool.shutdown(cancel_futures=True)


def usable_cores() -> int:
    """The cores that this process may run on, which can be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def widest() -> Workers:
    return cluster.get() or Threads()


def map_ordered(
    function: Callable[[Item], Result], items: Iterable[Item | Known[Result]], *, spread: bool = False
) -> Iterator[Result]:
    """Apply a function in threads and yield its results in order.

    Only a few items run ahead of the consumer, so memory does not grow with their number.
    With `spread` it runs on the cluster, if there is one. The function must then pickle and change nothing,
    since it runs again wherever a worker is lost.
    """
    workers = widest() if spread else Threads()
    ahead = AHEAD * workers.cores
    pending: deque[Known[Result] | Callable[[], Result]] = deque()

    def oldest() -> Result:
        waiting = pending.popleft()
        return waiting.result if isinstance(waiting, Known) else waiting()

    with workers.running(function) as start:
        for item in items:
            pending.append(item if isinstance(item, Known) else start(item))
            while len(pending) > ahead or (pending and isinstance(pending[0], Known)):
                yield oldest()
        while pending:
            yield oldest()


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
