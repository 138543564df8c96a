"""Which files count as images, how to find them, and how large they may be."""

import os
from collections.abc import Iterator
from pathlib import Path

from fieldsight.errors import FieldsightError
from fieldsight.names import natural_key

# Content decides the format, among these only: others, such as EPS, would run outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
    | {".avif", ".heic", ".heif", ".hif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"}
)

MAX_MEGAPIXELS = 120.0  # above the 108 of large phone sensors
MAX_FILE_BYTES = 2**30

PROJECT_FILE = "project.db"
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def image_files(folder: str) -> Iterator[str]:
    """Every image under a folder, in natural order. Hidden files and system folders are passed over."""
    pending: list[tuple[str, frozenset[str]]] = [(folder, frozenset())]
    while pending:
        current, above = pending.pop()
        real = os.path.realpath(current)
        if real in above:  # a link back to a folder that contains it
            continue
        try:
            with os.scandir(current) as entries:
                names = [(entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith(".")]
        except OSError as error:
            raise FieldsightError(
                f"Cannot list {current}: {error.strerror}. Check its permissions."
            ) from error
        if current != folder and (PROJECT_FILE, False) in names:  # a project's own pictures are not data
            continue
        below = sorted(
            (n for n, is_folder in names if is_folder and n not in SYSTEM_FOLDERS), key=natural_key
        )
        pending += [(str(Path(current, name)), above | {real}) for name in reversed(below)]
        files = (name for name, is_folder in names if not is_folder and is_image_name(name))
        for name in sorted(files, key=natural_key):
            yield os.path.join(current, name)  # noqa: PTH118 - a Path for each file doubles the listing time


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES
