"""Which files count as images, how to find them, and how large they may be."""

import os
from collections.abc import Iterator
from itertools import chain

from fieldsight.errors import FieldsightError
from fieldsight.findings import some_of
from fieldsight.names import natural_key
from fieldsight.paths import file_versions, is_folder
from fieldsight.stores import FOLDER, is_url, listing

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


def files_in(places: list[str]) -> Iterator[str]:
    """The images in these files and folders. That there is one is checked at once."""
    version = file_versions()
    for place in places:
        if not (os.path.lexists(place) or version(place) or is_folder(place)):
            raise FieldsightError(f"There is no file or folder {place}. Check the path.")
    files = files_under(places)
    if (first := next(files, None)) is None:
        raise FieldsightError(
            f"There are no images in {some_of(places) or 'an empty list of paths'}. Check the path."
        )
    return chain([first], files)


def files_under(places: list[str]) -> Iterator[str]:
    version = file_versions(2)
    for place in places:
        yield from image_files(place) if not version(place) and is_folder(place) else [place]


def image_files(folder: str) -> Iterator[str]:
    """Every image under a folder, in natural order. Hidden files and system folders are passed over."""
    pending: list[tuple[str, frozenset[str]]] = [(folder, frozenset())]
    while pending:
        current, above = pending.pop()
        real = current if is_url(current) else os.path.realpath(current)
        if real in above:  # a link back to a folder that contains it
            continue
        names = [entry for entry in _entries(current) if not entry[0].startswith(".")]
        if current != folder and (PROJECT_FILE, False) in names:  # a project's own pictures are not data
            continue
        # A Path for each file would double the time.
        start = f"{current.rstrip('/')}/" if is_url(current) else os.path.join(current, "")  # noqa: PTH118
        below = (name for name, holds_more in names if holds_more and name not in SYSTEM_FOLDERS)
        pending += [(start + name, above | {real}) for name in sorted(below, key=natural_key, reverse=True)]
        files = (name for name, holds_more in names if not holds_more and is_image_name(name))
        for name in sorted(files, key=natural_key):
            yield start + name


def _entries(folder: str) -> list[tuple[str, bool]]:
    """Each name, and whether it is a folder's."""
    if is_url(folder):
        return [(name, mark == FOLDER) for name, mark in listing(folder).items()]
    try:
        with os.scandir(folder) as entries:
            return [(entry.name, entry.is_dir()) for entry in entries]
    except OSError as error:
        raise FieldsightError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from error


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES
