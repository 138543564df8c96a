import os
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

import uvicorn

from fieldsight.errors import FieldsightError
from fieldsight.names import Names, names
from fieldsight.paths import StrPath, absolute, shown
from fieldsight.project.log import DecisionLog, Keeping
from fieldsight.project.models import DEFAULT_PROJECT, model_folder, project_of_model
from fieldsight.server.access import TOKEN_VARIABLE, Access
from fieldsight.server.app import build_app
from fieldsight.server.connections import impatient_protocol
from fieldsight.server.limits import Limits
from fieldsight.server.service import Service
from fieldsight.server.switching import InService

BACKLOG = 2048
SHUTDOWN_SECONDS = 10


@dataclass(frozen=True)
class Started:
    url: str
    model: str
    project: str
    needs_token: bool
    stop: Callable[[], None]  # from any thread; accepted requests are still answered


def serve(
    *,
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_host: Names = None,
    sample: float = Keeping.sample,
    second_opinions: float = Keeping.second_opinions,
    disk_cap: float = Keeping.disk_cap,
    queue: int = Limits.queue,
    max_upload: float = Limits.max_upload,
    upload_timeout: float = Limits.upload_timeout,
    max_megapixels: float = Limits.max_megapixels,
    seed: int = 0,
    started: Callable[[Started], None] | None = None,
) -> None:
    """Answer over HTTP until interrupted, or stopped through what `started` is given.

    It switches to each model that is promoted, unless `model` names one.
    """
    keeping = Keeping(sample, disk_cap, second_opinions, seed)
    limits = Limits(queue, max_upload, upload_timeout, max_megapixels)
    family, address = _resolved(host, port)
    access = Access.of(host, address, token or os.environ.get(TOKEN_VARIABLE) or None, names(allow_host))
    home = absolute(project_of_model(project, model_folder(project, model, for_the_field=True)))
    in_service = InService(home, model)
    with _listening(family, address, port) as listener, closing(DecisionLog(home, keeping)) as log:
        # No client can call "every address", so this machine's name stands for it.
        name = socket.gethostname() if address in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        url = f"http://{name}:{listener.getsockname()[1]}"

        def stop() -> None:
            server.should_exit = True

        def ready() -> None:
            if started:
                started(Started(url, in_service.model.id, shown(home), access.token is not None, stop))

        config = uvicorn.Config(
            build_app(Service(home, in_service, log, access, limits), ready),
            http=impatient_protocol(upload_timeout),
            ws="none",
            lifespan="on",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        server = uvicorn.Server(config)
        with suppress(KeyboardInterrupt):
            server.run([listener])


def _resolved(host: str, port: int) -> tuple[socket.AddressFamily, str]:
    if not 0 <= port <= 65535:
        raise FieldsightError(f"--port takes 0 to 65535, not {port}.")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise FieldsightError(f'--host "{host}" is not an address of this machine: {error}.') from error
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, str(address[0])


def _listening(family: socket.AddressFamily, address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise FieldsightError(
            f"Cannot listen on {address}, port {port}: {os.strerror(error.errno or 0)}. Choose another "
            "--port or --host."
        ) from error
