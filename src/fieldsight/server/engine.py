"""From an upload to a logged decision: a thread for each core decides, and one more writes the log."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fieldsight.errors import FieldsightError
from fieldsight.parallel import usable_cores
from fieldsight.project.log import DecisionLog, Entry, entries_for
from fieldsight.report.heatmaps import overlay
from fieldsight.runtime.model import Model
from fieldsight.server.limits import Limits, overloaded
from fieldsight.server.metrics import Metrics

LARGEST_BATCH = (
    4  # the default classifier takes 3.9, 3.3, 3.0 and 3.1 ms an image in batches of 1, 2, 4 and 8
)
HEATMAP_SIDE = 2048

logger = logging.getLogger("fieldsight")


@dataclass
class Job:
    """An upload, and what becomes of it."""

    content: bytes
    name: str | None
    metadata: Mapping[str, str]
    wants_map: bool
    entry: Entry | None = None  # None if the model failed
    unreadable: str | None = None
    heatmap: bytes | None = None
    no_map: str | None = None  # why there is none
    number: int | None = None  # None unless it is in the log
    failure: str | None = None


Waiting = tuple[Job, "asyncio.Future[None]"]


class Engine:
    def __init__(
        self, model: Callable[[], Model], log: DecisionLog, limits: Limits, metrics: Metrics
    ) -> None:
        self.log = log
        self.log_problem: str | None = None  # of the last write
        self.pending = 0  # only the event loop changes it
        self._model = model
        self._limits = limits
        self._metrics = metrics
        self._undecided: queue.SimpleQueue[Waiting | None] = queue.SimpleQueue()
        self._unlogged: queue.SimpleQueue[list[Waiting] | None] = queue.SimpleQueue()
        self._deciders = [
            threading.Thread(target=self._decide_all, daemon=True) for _ in range(usable_cores())
        ]
        self._writer = threading.Thread(target=self._log_all, daemon=True)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        for thread in (*self._deciders, self._writer):
            thread.start()

    def stop(self) -> None:
        self._undecided.put(None)
        for thread in self._deciders:
            thread.join()
        self._unlogged.put(None)
        self._writer.join()

    def is_full(self) -> bool:
        return self.pending >= self._limits.queue

    async def finish(self, job: Job) -> None:
        if self.is_full():
            raise overloaded()
        done = self._loop.create_future()
        self.pending += 1
        self._undecided.put((job, done))
        await done

    def _decide_all(self) -> None:
        while (first := self._undecided.get()) is not None:
            # A batch is this thread's share of what is waiting already, so no request waits for company.
            share = 1 + self._undecided.qsize() // len(self._deciders)
            taken = [first, *_take(self._undecided, min(share, LARGEST_BATCH, self._model().batch_size) - 1)]
            self._metrics.batch_sizes.observe(len(taken))
            for wants_map in (False, True):  # a classifier's map costs far more than its decision
                if alike := [waiting for waiting in taken if waiting[0].wants_map == wants_map]:
                    self._decide_safely([job for job, _ in alike])
                    self._unlogged.put(alike)
        self._undecided.put(None)

    def _decide_safely(self, jobs: list[Job]) -> None:
        try:
            self._decide(jobs)
        except Exception as error:  # this thread must live on, and one image must not fail the others
            if len(jobs) == 1 and jobs[0].wants_map:
                jobs[0].wants_map, jobs[0].no_map = False, str(error)
                self._decide_safely(jobs)
            elif len(jobs) == 1:
                jobs[0].entry, jobs[0].failure = None, f"The model failed on this image: {error}"
                logger.error(jobs[0].failure)
            else:
                for job in jobs:
                    self._decide_safely([job])

    def _decide(self, jobs: list[Job]) -> None:
        model, contents = self._model(), [job.content for job in jobs]
        inputs = [model.prepare(content, self._limits.max_megapixels) for content in contents]
        batch = model.infer(contents, inputs, alone=self.pending == 1, maps=jobs[0].wants_map)
        decisions = replace(model.decide(batch), path=[job.name for job in jobs])
        entries = entries_for(batch, decisions, contents, [job.metadata for job in jobs], [None] * len(jobs))
        problems = batch.problems
        for place, job in enumerate(jobs):
            job.entry, job.unreadable = entries[place], problems.get(place)
            if job.wants_map and job.unreadable is None:
                job.heatmap = overlay(model, batch, place, HEATMAP_SIDE)

    def _log_all(self) -> None:
        while (first := self._unlogged.get()) is not None:
            # All that has piled up during one flush goes into the next.
            waiting = [*first, *(w for more in _take(self._unlogged, self._unlogged.qsize()) for w in more)]
            self._log([job for job, _ in waiting])
            self._loop.call_soon_threadsafe(self._release, waiting)

    def _log(self, jobs: list[Job]) -> None:
        decided = [(job, job.entry) for job in jobs if job.entry]
        if not decided:
            return
        try:
            numbers = self.log.append([entry for _, entry in decided])
        except FieldsightError as error:
            if self.log_problem is None:
                logger.error("No decision can be logged, so none is automatic. %s", error)
            self.log_problem = f"No decision can be logged, so none is automatic. {error}"
            for job, _ in decided:
                job.failure = self.log_problem
            return
        self.log_problem = None
        for (job, entry), number in zip(decided, numbers, strict=True):
            job.number = number
            self._metrics.decided(entry.row)

    def _release(self, waiting: list[Waiting]) -> None:
        self.pending -= len(waiting)
        for _, done in waiting:
            if not done.cancelled():
                done.set_result(None)


def _take(source: "queue.SimpleQueue[Any]", most: int) -> list[Any]:
    """What is there, without waiting. The sign to stop stays in the queue."""
    taken: list[Any] = []
    while len(taken) < most:
        try:
            item = source.get_nowait()
        except queue.Empty:
            break
        if item is None:
            source.put(None)
            break
        taken.append(item)
    return taken
