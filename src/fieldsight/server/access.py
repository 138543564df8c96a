"""Who may ask: a client with the token, under one of our names, and no other site's page."""

import base64
import ipaddress
import secrets
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from fieldsight.errors import FieldsightError
from fieldsight.server.limits import RefusalError

TOKEN_VARIABLE = "FIELDSIGHT_TOKEN"
SHORTEST_TOKEN = 8
OPEN_PATH = "/health"


@dataclass(frozen=True)
class Access:
    token: bytes | None
    names: frozenset[str]
    is_local: bool  # only this machine can connect

    @classmethod
    def of(cls, host: str, address: str, token: str | None, further_names: Sequence[str]) -> "Access":
        is_local = ipaddress.ip_address(address).is_loopback
        if token is None and (further_names or not is_local):
            option = "--allow-host" if is_local else f"--host {host}"
            raise FieldsightError(
                f"{option} lets other machines in, so it needs a token. Set {TOKEN_VARIABLE} to a long "
                "random text, or pass --token."
            )
        if token is not None and (
            len(token) < SHORTEST_TOKEN or not token.isascii() or token.split() != [token]
        ):
            raise FieldsightError(f"A token needs {SHORTEST_TOKEN} or more ASCII characters, and no space.")
        names = ["localhost", host, *further_names, *([] if is_local else [socket.gethostname()])]
        return cls(token.encode() if token else None, frozenset(name.lower() for name in names), is_local)

    def check(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        host = headers.get(b"host", b"")
        # A page on another site can point its own name at this machine, but then it sends that name.
        if not _is_ours(self, host):
            raise RefusalError(403, "The Host header is no name of this server. serve --allow-host adds one.")
        origin = headers.get(b"origin")
        is_foreign = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        is_followed_link = headers.get(b"sec-fetch-dest") == b"document"
        if (origin is not None and origin.partition(b"://")[2].lower() != host.lower()) or (
            is_foreign and not is_followed_link
        ):
            raise RefusalError(403, "The request comes from a page of another site.")
        if self.token and path != OPEN_PATH and not self.admits(headers):
            raise RefusalError(
                401,
                "The token is missing or wrong. Send it as Authorization: Bearer TOKEN, or in a browser "
                "as the password.",
                {"WWW-Authenticate": 'Basic realm="fieldsight: any name, and the token as the password"'},
            )

    def admits(self, headers: Mapping[bytes, bytes]) -> bool:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except ValueError:
                return False
        return self.token is None or secrets.compare_digest(given.strip(), self.token)


@lru_cache(64)
def _is_ours(access: Access, host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode('ascii')}").hostname or ""
        return name in access.names or ipaddress.ip_address(name).is_loopback or not access.is_local
    except ValueError:
        return False
