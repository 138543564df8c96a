"""`--ray`: a Ray cluster as the workers behind `parallel.map_ordered`."""

import logging
import math
import os
import pickle
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial, wraps
from itertools import chain, groupby, islice
from typing import Any, ParamSpec
from urllib.parse import urlsplit

from fieldsight.errors import FieldsightError, needing
from fieldsight.parallel import Item, Known, Result, cluster, in_order, usable_cores

Parameters = ParamSpec("Parameters")
LOCAL = "local"
RETRIES = 5  # of a task whose worker or node was lost
CONNECT_SECONDS = RECOUNT_SECONDS = 5
# Each task costs the command a few milliseconds, so short ones would keep only a dozen cores busy.
TASK_SECONDS, TASK_BYTES = 0.25, 2**24
# Workers' output would mix with ours, which may be JSON.
QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}


def spreading(workflow: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run a workflow on the cluster that its `ray` keyword names, if any."""

    @wraps(workflow)
    def spread(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if (address := options.get("ray")) is None:
            return workflow(*arguments, **options)
        with ExitStack() as stack:
            stack.enter_context(_connected(str(address)))
            stack.callback(cluster.reset, cluster.set(RayWorkers()))
            return workflow(*arguments, **options)

    return spread


class RayWorkers:
    def __init__(self) -> None:
        self._ray = _import_ray()
        self._task = self._ray.remote(num_cpus=1, max_retries=RETRIES)(_run)
        self._cores, self._counted = 1, -math.inf

    @property
    def cores(self) -> int:
        """Counted again now and then, since a cluster may grow under the work that it is given."""
        if time.monotonic() - self._counted > RECOUNT_SECONDS:
            self._cores = max(1, int(self._ray.cluster_resources().get("CPU", 0)))
            self._counted = time.monotonic()
        return self._cores

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item | Known[Result]]
    ) -> Iterator[Result]:
        """The first tasks take one item each, and later ones as many as should fill TASK_SECONDS."""
        # A graph travels once for each worker. Inside a tuple, Ray passes the reference on as it is.
        sent, per_task = (self._ray.put(self._ray.cloudpickle.dumps(function)), _version()), 1

        def finished(task: Any) -> list[Result]:
            nonlocal per_task
            results, seconds = self._result(task)
            per_task = max(1, min(2 * len(results), int(TASK_SECONDS * len(results) / (seconds + 1e-6))))
            return list(results)

        def tasks() -> Iterator[Known[list[Result]] | Callable[[], list[Result]]]:
            for is_known, run in groupby(items, lambda item: isinstance(item, Known)):
                if is_known:
                    yield from (Known([known.result]) for known in run if isinstance(known, Known))
                else:
                    while some := _packed(islice(run, per_task)):
                        yield partial(finished, self._task.remote(sent, some))

        return chain.from_iterable(in_order(tasks(), self))

    def _result(self, task: Any) -> Any:
        try:
            return pickle.loads(self._ray.get(task))
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            if isinstance(cause, FieldsightError):
                raise cause from None
            reason = str(cause).strip().splitlines() or [type(cause).__name__]
            raise FieldsightError(
                f"--ray: the cluster failed ({reason[-1][:300]}). Check that every node has fieldsight "
                f"{_version()} and enough memory, and run this again."
            ) from error


def _packed(items: Iterable[object]) -> list[bytes]:
    """Items and results go as plain pickles, since Ray would make their arrays read-only."""
    packed, size = [], 0
    for item in items:
        packed.append(pickle.dumps(item))
        if (size := size + len(packed[-1])) > TASK_BYTES:
            break
    return packed


def _run(sent: tuple[Any, str], items: list[bytes]) -> bytes:
    """On a worker: the results, and the seconds that they took."""
    function, started = _received(*sent), time.perf_counter()
    results = [function(pickle.loads(item)) for item in items]
    return pickle.dumps((results, time.perf_counter() - started))


@lru_cache(4)
def _received(function: Any, version: str) -> Any:
    if version != _version():
        raise FieldsightError(f"--ray: a node has fieldsight {_version()}. Install {version} there, as here.")
    return pickle.loads(_import_ray().get(function))


def _version() -> str:
    from importlib.metadata import version

    return version("fieldsight")


def _import_ray() -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray would upload the working directory, images and all.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    with needing("ray"):
        import ray
    return ray


@contextmanager
def _connected(address: str) -> Iterator[None]:
    ray = _import_ray()
    if ray.is_initialized():  # the caller's own connection
        yield
        return
    with ExitStack() as stack:
        if address == LOCAL:
            stack.enter_context(kept_to_this_machine())
            own = {"num_cpus": usable_cores(), "num_gpus": 0, "include_dashboard": False}
        else:
            _require_listener(address)
            own = {}
        stack.callback(ray.shutdown)
        try:
            ray.init(address, **own, **QUIET)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise FieldsightError(f"--ray {address}: {' '.join(str(error).split())[:400]}") from error
        yield


@contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """A cluster that starts in here takes the loopback address, and calls nobody.

    Ray's API server asks the clouds' metadata addresses who it is, even with the dashboard and the usage
    reports off, and no option stops it. Tasks do not need it.
    """
    from unittest.mock import patch

    ray = _import_ray()
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _require_listener(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        raise FieldsightError(f'--ray takes local, auto or HOST:PORT, not "{address}".') from None
    except OSError as error:
        raise FieldsightError(
            f"--ray {address}: no cluster answers there ({error.strerror or error}). "
            "Check the address, or pass --ray local."
        ) from error
