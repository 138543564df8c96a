"""What every request passes before its route: access, and limits on its size and its time."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fieldsight.server.access import Access
from fieldsight.server.limits import HELD_UPLOADS, OTHER_BODY_BYTES, Limits, RefusalError, overloaded
from fieldsight.server.metrics import Metrics

PREDICT_PATH = "/predict"
DRAIN_SECONDS = 1
SAFE_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'",
    ),
]


class Gate:
    def __init__(
        self, app: ASGIApp, access: Access, limits: Limits, metrics: Metrics, is_full: Callable[[], bool]
    ) -> None:
        self._app = app
        self._access = access
        self._limits = limits
        self._metrics = metrics
        self._is_full = is_full
        self._held = 0  # bytes that have arrived; a promised length reserves nothing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, headers, chunks = time.perf_counter(), dict(scope["headers"]), list[bytes]()
        is_upload, size, is_unread = scope["path"] == PREDICT_PATH, 0, True

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *SAFE_HEADERS]
                if is_upload:
                    self._metrics.answered(message["status"], time.perf_counter() - started)
            await send(message)

        async def replay() -> Message:
            return {"type": "http.request", "body": chunks.pop()} if chunks else await receive()

        try:
            self._access.check(scope["path"], headers)
            self._check_size(int(headers.get(b"content-length", 0)), is_upload=is_upload)
            if is_upload and self._is_full():
                raise overloaded()
            async with asyncio.timeout(self._limits.upload_timeout):
                while is_unread:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        return None
                    is_unread = message.get("more_body", False)
                    chunks.append(message.get("body", b""))
                    size += len(chunks[-1])
                    self._held += len(chunks[-1])
                    self._check_size(size, is_upload=is_upload)
                    if is_upload and self._held > HELD_UPLOADS * self._limits.upload_bytes:
                        raise overloaded()
        except TimeoutError:
            cause = (
                f"The upload took over {self._limits.upload_timeout:g} s; serve --upload-timeout raises that."
            )
            await refusal(RefusalError(408, cause, {"Connection": "close"}))(scope, receive, send_safely)
        except RefusalError as error:
            if is_unread:
                await _drain(receive, headers)
            await refusal(error)(scope, receive, send_safely)
        else:
            chunks[:] = [b"".join(chunks)]
            await self._app(scope, replay, send_safely)
        finally:
            self._held -= size

    def _check_size(self, size: int, *, is_upload: bool) -> None:
        if is_upload and size > self._limits.upload_bytes:
            raise RefusalError(
                413,
                f"The upload is too large: over {self._limits.max_upload:g} MB. See serve --max-upload.",
            )
        if not is_upload and size > OTHER_BODY_BYTES:
            raise RefusalError(413, f"The body is too large: over {OTHER_BODY_BYTES:,} bytes.")


def refusal(error: RefusalError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, error.status, error.headers)


async def _drain(receive: Receive, headers: Mapping[bytes, bytes]) -> None:
    """Closing on a client that is still sending resets the connection, and it would never see the cause."""
    if headers.get(b"connection", b"").lower() == b"close" and b"expect" not in headers:
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                while (await receive()).get("more_body"):
                    pass
