"""Files in an object store, read through fsspec. Each store takes its credentials in its own usual way."""

import errno
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, TypeGuard

from fieldsight.errors import FieldsightError
from fieldsight.parallel import batched

# Only these: fsspec knows many more, and a path in a table must not be able to reach them.
PACKAGES = {"s3://": "s3fs", "gs://": "gcsfs", "az://": "adlfs"}
FOLDER = "folder"
FETCHED_AT_ONCE = 16


def is_url(place: object) -> TypeGuard[str]:
    return isinstance(place, str) and place.startswith(tuple(PACKAGES))


def listing(folder: str) -> dict[str, str]:
    """By name, what lies directly in a folder: FOLDER, or a mark that changes with the file."""
    store, prefix = _store(folder), _key(folder).rstrip("/") + "/"
    with _explained(folder):
        try:
            entries = store.ls(prefix, detail=True)
        except FileNotFoundError:
            return {}
    return {
        name: FOLDER if entry["type"] == "directory" else repr(sorted(entry.items()))
        for entry in entries
        if entry["name"].startswith(prefix) and (name := entry["name"][len(prefix) :].rstrip("/"))
    }


def contents(urls: Sequence[str], most_bytes: int) -> list[bytes | str]:
    """The first bytes of each file, fetched at once, or why that file cannot be read.

    A store that does not answer is an error: it says nothing about the files.
    """
    found: dict[str, bytes | str] = {}
    for scheme in PACKAGES:
        if some := [url for url in urls if url.startswith(scheme)]:
            with _explained(some[0]):
                answers = _store(scheme).cat_ranges(list(map(_key, some)), 0, most_bytes, on_error="return")
                found.update(zip(some, map(_content, answers), strict=True))
    return [found[url] for url in urls]


@contextmanager
def local_copies(places: Sequence[str], most_bytes: int) -> Iterator[list[str]]:
    """For readers that need a file on this machine. A place that is one already stays as it is."""
    if not any(map(is_url, places)):
        yield list(places)
        return
    copies = dict[str, str]()
    with tempfile.TemporaryDirectory() as folder:
        for some in batched(dict.fromkeys(filter(is_url, places)), FETCHED_AT_ONCE):
            for url, content in zip(some, contents(some, most_bytes), strict=True):
                if isinstance(content, str):
                    raise FieldsightError(f"{url}: {content}. Check the path.")
                copies[url] = str(Path(folder, f"{len(copies)}{PurePosixPath(url).suffix}"))
                Path(copies[url]).write_bytes(content)
        yield [copies.get(place, place) for place in places]


def _content(answer: bytes | Exception) -> bytes | str:
    if isinstance(answer, FileNotFoundError):
        return "no such file or directory"
    if isinstance(answer, PermissionError):
        return "permission denied"
    if isinstance(answer, OSError) and answer.errno == errno.EINVAL and "range" in str(answer).lower():
        return b""  # S3 has no range of an empty file
    if isinstance(answer, Exception):
        raise answer
    return answer


def _key(url: str) -> str:
    return url.partition("://")[2]


def _store(url: str) -> Any:
    scheme = url.partition("://")[0]
    try:
        import fsspec

        return fsspec.filesystem(scheme, use_listings_cache=False)
    except ImportError as error:
        package = PACKAGES[f"{scheme}://"]
        raise FieldsightError(f"Reading {scheme}:// needs {package}. Run: pip install {package}") from error


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except FieldsightError:
        raise
    except Exception as error:  # each store's client has its own errors, with no common base
        raise FieldsightError(
            f"Cannot read {url}: {error}. Check the store's address and your credentials, and run this again."
        ) from error
