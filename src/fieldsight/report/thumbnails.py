"""Small pictures for pages."""

import base64
from collections.abc import Iterable

import cv2

from fieldsight.arrays import Pixels
from fieldsight.errors import UnreadableImageError
from fieldsight.images.decode import Picture, decode
from fieldsight.images.preprocess import for_viewing, resize, to_rgb
from fieldsight.parallel import map_ordered

SIDE = 200


def thumbnail(path: str) -> bytes:
    """A JPEG."""
    return jpeg(viewable(decode(path, least=(SIDE, SIDE)), SIDE))


def viewable(picture: Picture, longest: int) -> Pixels:
    """8-bit RGB at the picture's own size, or with its longer side cut down to `longest`."""
    scale = min(1, longest / max(picture.size))
    return to_rgb(resize(for_viewing(picture), *(max(1, round(side * scale)) for side in picture.size)))


def jpeg(pixels: Pixels, quality: int = 75) -> bytes:
    return cv2.imencode(".jpg", pixels[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def data_url(content: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"


def inline_pictures(paths: Iterable[str]) -> dict[str, str]:
    """Data URLs by path. A file that cannot be read has none."""

    def inline(path: str) -> str | None:
        try:
            return data_url(thumbnail(path))
        except UnreadableImageError:
            return None

    distinct = list(dict.fromkeys(paths))
    return {path: url for path, url in zip(distinct, map_ordered(inline, distinct), strict=True) if url}
