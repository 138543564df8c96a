"""The one map that spreads work, over this machine's cores or over a cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
AHEAD = 3  # tasks for each core


@dataclass(frozen=True)
class Known(Generic[Result]):
    """Stands among the items for one whose result needs no work."""

    result: Result


class Workers(Protocol):
    @property
    def cores(self) -> int: ...

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item | Known[Result]]
    ) -> Iterator[Result]: ...


cluster: ContextVar[Workers | None] = ContextVar("cluster", default=None)


class Threads:
    @property
    def cores(self) -> int:
        return usable_cores()

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item | Known[Result]]
    ) -> Iterator[Result]:
        pool = ThreadPoolExecutor(self.cores)
        try:
            tasks = (
                item if isinstance(item, Known) else pool.submit(function, item).result for item in items
            )
            yield from in_order(tasks, self)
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
    yield from (widest() if spread else Threads()).map(function, items)


def in_order(tasks: Iterable[Known[Result] | Callable[[], Result]], workers: Workers) -> Iterator[Result]:
    """Taking a task starts it, and calling it waits for its result."""
    pending: deque[Known[Result] | Callable[[], Result]] = deque()

    def oldest() -> Result:
        waiting = pending.popleft()
        return waiting.result if isinstance(waiting, Known) else waiting()

    for task in tasks:
        pending.append(task)
        while len(pending) > AHEAD * workers.cores or (pending and isinstance(pending[0], Known)):
            yield oldest()
    while pending:
        yield oldest()


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
