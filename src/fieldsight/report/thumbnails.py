"""Small pictures for pages."""

import base64
from collections.abc import Iterable

import cv2

from fieldsight.errors import UnreadableImageError
from fieldsight.images.decode import decode
from fieldsight.images.preprocess import for_viewing, resize, to_rgb
from fieldsight.parallel import map_ordered

SIDE = 200


def thumbnail(path: str) -> bytes:
    """A JPEG."""
    picture = decode(path, least=(SIDE, SIDE))
    scale = min(1, SIDE / max(picture.size))
    pixels = resize(for_viewing(picture), *(max(1, round(side * scale)) for side in picture.size))
    return cv2.imencode(".jpg", to_rgb(pixels)[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()


def inline_pictures(paths: Iterable[str]) -> dict[str, str]:
    """Data URLs by path. A file that cannot be read has none."""

    def inline(path: str) -> str | None:
        try:
            return f"data:image/jpeg;base64,{base64.b64encode(thumbnail(path)).decode()}"
        except UnreadableImageError:
            return None

    distinct = list(dict.fromkeys(paths))
    return {path: url for path, url in zip(distinct, map_ordered(inline, distinct), strict=True) if url}
