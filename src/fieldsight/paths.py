"""Places, each a path on this machine or a URL in an object store: joining, storing and showing them."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from fieldsight.errors import FieldsightError, UnreadableImageError
from fieldsight.stores import FOLDER, is_url, listing

StrPath = str | os.PathLike[str]


def flattened(given: Iterable[StrPath | Iterable[StrPath]]) -> list[str]:
    """Places that were given one by one, in lists, or both."""
    lists = ([entry] if isinstance(entry, str | os.PathLike) else entry for entry in given)
    return [os.fspath(place) for places in lists for place in places]


def absolute(path: StrPath) -> Path:
    """An absolute path that keeps symbolic links, whose names may be the labels."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def located(place: StrPath) -> str:
    """The same for a place that may be a URL."""
    place = os.fspath(place)
    return place.rstrip("/") if is_url(place) else os.path.abspath(place)  # noqa: PTH100


def joined(start: str, name: str) -> str:
    """Where a name leads from an absolute `start`."""
    if is_url(name):
        return name
    if is_url(start) and not os.path.isabs(name):  # noqa: PTH117
        scheme, _, key = start.partition("://")
        return f"{scheme}://{posixpath.normpath(f'{key}/{name}')}"
    return os.path.normpath(os.path.join(start, name))  # noqa: PTH118


def parent(place: str) -> str:
    return os.path.dirname(place)  # noqa: PTH120 - a Path would fold a URL's two slashes


def relative(place: StrPath, start: StrPath) -> str:
    """The way from `start` to a place. There is none into a store, or on Windows between drives."""
    if is_url(place):
        return place
    if absolute(place).drive != absolute(start).drive:
        return absolute(place).as_posix()
    return os.path.relpath(place, start).replace(os.sep, "/")


def is_folder(place: StrPath) -> bool:
    return bool(listing(place)) if is_url(place) else Path(place).is_dir()


def exists(place: StrPath) -> bool:
    return is_folder(place) or bool(file_versions()(os.fspath(place)))


def file_versions(most_folders: int | None = None) -> Callable[[str], str]:
    """A function that gives a key which changes whenever a file does, or "" where there is no such file.

    It lists each folder of a store once, and remembers `most_folders` of them.
    """
    listed = lru_cache(most_folders)(listing)

    def version(place: str) -> str:
        if is_url(place):
            folder, _, name = place.rpartition("/")
            mark = listed(folder).get(name, FOLDER) if is_url(folder) else FOLDER
            return "" if mark == FOLDER else f"{mark}:{place}"
        try:
            status = os.stat(place)  # noqa: PTH116
        except (OSError, ValueError):
            return ""
        # The time of change counts too, as tools set the time of modification back.
        mark = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
        return f"{mark}:{printable(place)}" if stat.S_ISREG(status.st_mode) else ""

    return version


def printable(path: StrPath) -> str:
    """A file's name as valid text, even if its bytes are not UTF-8."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def shown(place: StrPath) -> str:
    """A path that opens from the working directory: relative if it lies within, else absolute."""
    return printable(located(place).removeprefix(os.path.join(Path.cwd(), "")))  # noqa: PTH118


@contextmanager
def naming(image: StrPath) -> Iterator[None]:
    """Where an image that cannot be read ends the command, the message says which."""
    try:
        yield
    except UnreadableImageError as error:
        raise FieldsightError(f"{shown(image)}: {error}.") from error
