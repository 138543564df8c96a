"""uvicorn waits for ever for a request's head, and takes one of any size. This protocol does neither."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fieldsight.server.limits import OTHER_BODY_BYTES

GRACE_SECONDS = 1  # lets a slow body get its 408 first


def impatient_protocol(seconds: float) -> type[asyncio.Protocol]:
    class Impatient(HttpToolsProtocol):
        _timer: asyncio.TimerHandle | None = None
        _head_bytes: int | None = None  # None outside a head

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._start_timer()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_timer()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            if self._timer is None:
                self._start_timer()
            if self._head_bytes is not None:
                if self._head_bytes > OTHER_BODY_BYTES:
                    return self.send_400_response("The request's head is too large.")
                self._head_bytes += len(data)
            return super().data_received(data)

        def on_message_begin(self) -> None:
            self._head_bytes = 0
            self._start_timer()
            super().on_message_begin()

        def on_headers_complete(self) -> None:
            self._head_bytes = None
            super().on_headers_complete()

        def on_message_complete(self) -> None:
            # After an early refusal no answer is due, so the timer runs on and ends an idle connection.
            if not self.cycle.response_complete:
                self._stop_timer()
            super().on_message_complete()

        def _start_timer(self) -> None:
            self._stop_timer()
            self._timer = self.loop.call_later(seconds + GRACE_SECONDS, self.transport.close)

        def _stop_timer(self) -> None:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None

    return Impatient
