"""How much a client may ask of the server."""

import math
from dataclasses import dataclass

from fieldsight.errors import FieldsightError
from fieldsight.images.formats import MAX_MEGAPIXELS
from fieldsight.project.log import MEGABYTE

HELD_UPLOADS = 8  # all bodies in memory together may be as large as this many of the largest
OTHER_BODY_BYTES = 65_536  # on every route but /predict, and for a request's head


@dataclass(frozen=True)
class Limits:
    queue: int = 256
    max_upload: float = 64  # megabytes
    upload_timeout: float = 30  # seconds
    max_megapixels: float = MAX_MEGAPIXELS

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise FieldsightError(f"--{name.replace('_', '-')} takes a number above 0, not {value:g}.")

    @property
    def upload_bytes(self) -> int:
        return int(self.max_upload * MEGABYTE)


class RefusalError(Exception):
    """A request that gets this status and the cause, and is not decided."""

    def __init__(self, status: int, cause: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.headers = headers


def overloaded() -> RefusalError:
    return RefusalError(
        503, "The server's queue is full. Send the image again shortly.", {"Retry-After": "1"}
    )
