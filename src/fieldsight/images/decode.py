"""From a file, bytes, a Pillow image or an array to upright pixels."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fieldsight.errors import FieldsightError, UnreadableImageError
from fieldsight.images.files import read_file
from fieldsight.images.formats import FORMATS, MAX_MEGAPIXELS

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

pillow_heif.register_heif_opener(thumbnails=False)
# Images are spread over threads already; OpenCV's own would only contend with them.
cv2.setNumThreads(1)
# Our own limit is checked before any pixel is decoded, and its message names our option.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Odd metadata does not touch the pixels, and Pillow's warnings about it name no file.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")

TURNED_ORIENTATIONS = (5, 6, 7, 8)
DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
# What Pillow and its codecs raise on damaged data.
DECODER_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    struct.error,
    IndexError,
    TypeError,
)


@dataclass(frozen=True)
class Picture:
    """Upright pixels, (height, width) or (height, width, 3): uint8, or raw values if deeper than 8 bits."""

    pixels: NDArray[Any]
    size: tuple[int, int]  # upright width and height, before any reduced decoding
    exif: Image.Exif | None = None


def decode(
    source: ImageSource, *, least: tuple[int, int] | None = None, max_megapixels: float = MAX_MEGAPIXELS
) -> Picture:
    """Decode the first frame. A JPEG may come out reduced, but no smaller than the upright size `least`."""
    if isinstance(source, np.ndarray):
        return _from_array(source, max_megapixels)
    if isinstance(source, str | os.PathLike):
        source = read_file(source)
    with _opened(source, max_megapixels) as image:
        is_deep_colour = isinstance(source, bytes) and _is_deep_colour(image)
        # A PNG's EXIF block can follow its pixels, so this may decode; a JPEG's never does.
        exif = image.getexif()
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        turn = -1 if orientation in TURNED_ORIENTATIONS else 1
        width, height = image.size[::turn]
        # A caller's own Pillow image is never reduced, since that would change it.
        reduced = least and image is not source and image.draft(None, (least[::turn][0], least[::turn][1]))
        image.load()
        if is_deep_colour and isinstance(source, bytes):
            # Pillow keeps only the high byte, which leaves 16 levels of a 12-bit image.
            deep = cv2.imdecode(np.frombuffer(source, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
            if deep is not None:
                return Picture(deep.astype(np.float32), (deep.shape[1], deep.shape[0]), exif)
        upright = ImageOps.exif_transpose(image) if orientation != 1 else image
        return Picture(_opaque_pixels(upright), (width, height) if reduced else upright.size, exif)


def decode_mask(source: str | os.PathLike[str] | bytes) -> NDArray[Any]:
    """An upright mask, (height, width). A palette gives its indices, and colour its largest channel."""
    with _opened(source if isinstance(source, bytes) else read_file(source), MAX_MEGAPIXELS) as image:
        upright = ImageOps.exif_transpose(image)
        values = np.asarray(upright) if upright.mode == "P" else _opaque_pixels(upright)
        return values if values.ndim == 2 else values.max(axis=2)


@contextmanager
def _opened(source: bytes | Image.Image, max_megapixels: float) -> Iterator[Image.Image]:
    if not isinstance(source, bytes | Image.Image):
        raise FieldsightError(
            f"An image is a path, bytes, a Pillow image or an RGB array, not {type(source).__name__}."
        )
    if isinstance(source, bytes) and not source:
        raise UnreadableImageError("empty file")
    if Image.MAX_IMAGE_PIXELS and max_megapixels * 1e6 > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = int(max_megapixels * 1e6)  # Pillow refuses twice its setting
    try:
        image = Image.open(io.BytesIO(source), formats=FORMATS) if isinstance(source, bytes) else source
        _check_size(image.size, max_megapixels)
        yield image
    except Image.DecompressionBombError as error:
        raise too_large(max_megapixels) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not an image in a known format") from error
    except DECODER_ERRORS as error:
        raise UnreadableImageError(f"damaged: {str(error).strip()}") from error


def _is_deep_colour(image: Image.Image) -> bool:
    is_opaque_colour = image.mode == "RGB" and "transparency" not in image.info
    return is_opaque_colour and any("RGB;16" in str(tile.args) for tile in getattr(image, "tile", ()))


def _check_size(size: tuple[int, int], max_megapixels: float) -> None:
    if size[0] * size[1] > max_megapixels * 1e6:
        raise too_large(max_megapixels)
    if 0 in size:
        raise UnreadableImageError("it has no pixels")


def too_large(max_megapixels: float) -> UnreadableImageError:
    return UnreadableImageError(
        f"too large: over {max_megapixels:g} megapixels; --max-megapixels raises the limit"
    )


def _opaque_pixels(image: Image.Image) -> NDArray[Any]:
    if image.mode in DEEP_MODES:
        values = _finite(np.asarray(image).astype(np.float32))
        if "transparency" in image.info:
            values[values == image.info["transparency"]] = 0
        return values
    if image.has_transparency_data:
        # Whatever lies under alpha 0 is invisible to the user, so it must be to the model.
        white = Image.new("RGBA", image.size, "white")
        return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _from_array(array: NDArray[Any], max_megapixels: float) -> Picture:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    colours = ((3, np.uint8), (4, np.uint8), (3, np.uint16), (3, np.float32))
    is_colour = array.ndim == 3 and (array.shape[2], array.dtype.type) in colours
    if not is_colour and (array.ndim != 2 or array.dtype.kind not in "uif"):
        raise FieldsightError(
            f"An image array is uint8 (height, width, 3) or grey (height, width), not {array.dtype} "
            f"{array.shape}."
        )
    size = (array.shape[1], array.shape[0])
    _check_size(size, max_megapixels)
    if array.dtype != np.uint8:
        return Picture(_finite(array.astype(np.float32)), size)
    if is_colour and array.shape[2] == 4:
        return Picture(_opaque_pixels(Image.fromarray(array)), size)
    return Picture(array, size)


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(values).all():
        raise UnreadableImageError("some pixel values are not finite")
    return values
