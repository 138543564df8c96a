"""Reading image files, and working through many of them wherever they and the workers are."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from fieldsight.cache import Cache
from fieldsight.errors import UnreadableImageError
from fieldsight.images.formats import MAX_FILE_BYTES
from fieldsight.parallel import Known, Result, batched, cluster, map_ordered
from fieldsight.paths import StrPath
from fieldsight.stores import contents, is_url

TOO_LARGE = f"too large: the limit for a file is {MAX_FILE_BYTES // 2**20:,} MB"
CACHED_AT_ONCE = 128


@dataclass(frozen=True)
class Fetched:
    """A file that has been read. It serves wherever its path would, even on a machine that lacks the file."""

    path: str
    content: bytes | str  # or why it cannot be read

    def __fspath__(self) -> str:
        return self.path


def read_file(path: StrPath) -> bytes:
    content = fetched(path).content
    if isinstance(content, str):
        raise UnreadableImageError(content)
    return content


def fetched(path: StrPath) -> Fetched:
    if isinstance(path, Fetched):
        return path
    return _from_store([path])[0] if is_url(path) else Fetched(os.fspath(path), _from_disk(Path(path)))


def map_files(
    function: Callable[[list[Any]], Result], batches: Iterable[list[Any] | Known[Result]]
) -> Iterator[Result]:
    """`map_ordered` over batches of images, on the cluster if there is one.

    A file on this machine's disks travels with its task. One in a store is fetched where the task runs.
    """
    if cluster.get():
        batches = (batch if isinstance(batch, Known) else list(map(_packed, batch)) for batch in batches)
    return map_ordered(lambda batch: function(_from_store(batch)), batches, spread=True)


def map_cached(
    function: Callable[[StrPath], bytes | str],
    paths: Sequence[str],
    keys: Sequence[str],
    cache: Cache,
    per_task: int,
) -> Iterator[bytes | str]:
    """Each file's result, from the cache or else computed. Bytes are kept as they come, and text is not."""
    cached = bytearray(len(paths))

    def tasks() -> Iterator[list[str] | Known[list[bytes | str]]]:
        for rows in batched(range(len(paths)), CACHED_AT_ONCE):
            found = {rows[at]: value for at, value in cache.read(keys[row] for row in rows)}
            for is_found, run in groupby(rows, found.__contains__):
                for some in batched(run, per_task):
                    cached[some[0] : some[-1] + 1] = [is_found] * len(some)
                    yield Known([found[row] for row in some]) if is_found else [paths[row] for row in some]

    results = chain.from_iterable(map_files(lambda files: list(map(function, files)), tasks()))
    for block in batched(enumerate(results), CACHED_AT_ONCE):
        cache.write(
            (keys[row], value)
            for row, value in block
            if isinstance(value, bytes) and keys[row] and not cached[row]
        )
        yield from (value for _, value in block)


def _packed(image: Any) -> Any:
    return fetched(image) if isinstance(image, str | os.PathLike) and not is_url(image) else image


def _from_store(images: list[Any]) -> list[Any]:
    urls = list(filter(is_url, images))
    found = dict(zip(urls, contents(urls, MAX_FILE_BYTES + 1), strict=True))
    return [
        Fetched(image, TOO_LARGE if len(found[image]) > MAX_FILE_BYTES else found[image])
        if is_url(image)
        else image
        for image in images
    ]


def _from_disk(file: Path) -> bytes | str:
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            return "not a file"
        return TOO_LARGE if status.st_size > MAX_FILE_BYTES else file.read_bytes()
    except OSError as error:
        return str(error.strerror).lower()
