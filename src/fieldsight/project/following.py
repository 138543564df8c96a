"""New files in folders that a camera writes to, once they are whole."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fieldsight.errors import FieldsightError
from fieldsight.images.formats import image_files

POLL_SECONDS = 0.1  # polling also works on network shares, which send no events
SETTLE_SECONDS = 0.5
PATIENCE_SECONDS = 10.0  # an unreadable file may be a stalled write for this long

Stamp = tuple[int, int, int]


@dataclass
class _File:
    stamp: Stamp
    since: float  # it has had this stamp
    due: float | None  # when to hand it over; None once that is done


class Follower:
    """Hands over each file that has stopped changing, and again whenever it changes."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        self._files: dict[str, _File] = {}

    def rounds(self, stopped: Callable[[], bool], until_idle: float | None) -> Iterator[list[str]]:
        active = time.monotonic()
        while not stopped():
            started = time.monotonic()
            ready = self._scan(started)
            took = time.monotonic() - started
            if ready:
                yield ready
            if ready or any(file.due is not None for file in self._files.values()):
                active = time.monotonic()
            elif until_idle is not None and started - active >= until_idle:
                return
            if not ready:
                time.sleep(max(POLL_SECONDS, 2 * took))  # a large folder must not take a whole core

    def is_final(self, path: str, *, readable: bool) -> bool:
        """Whether what was read of a file stands. If not, the file is handed over again later."""
        file = self._files[path]
        stamp = _stamp(path)
        if stamp != file.stamp:
            return readable and stamp is None  # changed while it was read; or moved away afterwards
        if not readable and time.monotonic() < file.since + PATIENCE_SECONDS:
            file.due = file.since + PATIENCE_SECONDS
            return False
        return True

    def _scan(self, now: float) -> list[str]:
        try:
            paths = [path for folder in self._folders for path in image_files(folder)]
        except FieldsightError as error:
            # A subfolder may go while it is listed. A followed folder itself must stay.
            if isinstance(error.__cause__, FileNotFoundError) and all(map(os.path.isdir, self._folders)):
                return []
            raise
        earlier, self._files, ready = self._files, {}, []
        for path in dict.fromkeys(paths):
            if (stamp := _stamp(path)) is None:
                continue
            file = earlier.get(path)
            if file is None or file.stamp != stamp:
                seen = time.monotonic()
                file = _File(stamp, seen, seen + SETTLE_SECONDS)
            self._files[path] = file
            if file.due is not None and now >= file.due and not _is_open_for_writing(path):
                file.due = None
                ready.append(path)
        return ready


def _stamp(path: str) -> Stamp | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


def _is_open_for_writing(path: str) -> bool:
    """A file that was made full size and then filled reads well half way. Linux can tell, by a read lease."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that comes during the lease sends a signal, and the usual one would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError) and not _is_network_share(os.fstat(descriptor).st_dev)
    finally:
        os.close(descriptor)
    return False


@cache
def _is_network_share(device: int) -> bool:
    """NFS and SMB refuse a lease with the same error, whether or not there is a writer."""
    if sys.platform != "linux":
        return False
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    return any(
        line.split()[2] == f"{os.major(device)}:{os.minor(device)}"
        and line.partition(" - ")[2].startswith(("nfs", "cifs", "smb"))
        for line in mounts
    )
