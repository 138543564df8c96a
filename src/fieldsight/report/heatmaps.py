"""A model's map drawn over the original image."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from fieldsight.arrays import Floats, Pixels
from fieldsight.images.decode import decode
from fieldsight.paths import located
from fieldsight.report.thumbnails import jpeg, viewable
from fieldsight.runtime.card import Card
from fieldsight.runtime.maps import over_frame
from fieldsight.runtime.model import Batch, Model
from fieldsight.storage import written_whole

LONGEST_JPEG_SIDE = 65_500
NAME_LENGTH = 50  # characters of up to four bytes, within a file name's 255
BARRED_ON_WINDOWS = r'[<>:"|?*]'  # a name in an object store may hold these
# A classifier's colours are full where its lead falls by this much, or by the most in the image.
FULL_LOGITS = 2.0
# From clear through yellow to red, with the opacity last.
COLOURS = np.array([(255, 235, 0, 0), (255, 200, 0, 110), (255, 0, 0, 150)])


def overlay(model: Model, batch: Batch, place: int, side: int = LONGEST_JPEG_SIDE) -> bytes:
    """A JPEG of the upright image at its own size, or with its longer side cut down to `side`."""
    picture = decode(batch.sources[place], least=(side, side), max_megapixels=_megapixels(batch, place))
    pixels, scale = viewable(picture, side).copy(), min(1, side / max(picture.size))
    x, y, width, height = (round(length * scale) for length in model.card.preprocess.frame(picture.size))
    part = pixels[y : y + max(height, 1), x : x + max(width, 1)]
    if part.size:
        heat = over_frame(
            _strength(model.card, batch.outputs["map"][place]),
            model.card.preprocess,
            picture.size,
            *part.shape[1::-1],
        )
        part[:] = _painted(part, heat)
    return jpeg(pixels, 88)


def write_heatmaps(folder: Path, files: Sequence[str], overlays: Sequence[bytes | None]) -> None:
    """Each is named after its image and that one's folder, so that no two collide."""
    for file, drawn in zip(files, overlays, strict=True):
        if drawn:
            mark = hashlib.sha256(os.fsencode(located(file))).hexdigest()[:10]
            stem = re.sub(BARRED_ON_WINDOWS, "_", Path(file).stem[:NAME_LENGTH])
            with written_whole(folder / f"{stem}.heatmap-{mark}.jpg") as partial:
                partial.write_bytes(drawn)


def _megapixels(batch: Batch, place: int) -> float:
    """The image has passed the user's limit already."""
    found = batch.inputs[place]
    return 0 if isinstance(found, str) else found.size[0] * found.size[1] / 1e6 + 1


def _strength(card: Card, heat: Floats) -> Floats:
    """0 is clear and 1 is red. A detector's threshold is at 0.5, in every image."""
    if not card.is_detector:
        return heat / max(float(heat.max()), FULL_LOGITS)
    reach = max(float(np.log(card.policy.rules[0].threshold)), 0.05)
    return np.log(np.maximum(heat, 1e-9)) / reach / 2


def _painted(pixels: Pixels, strength: Floats) -> Pixels:
    table = np.column_stack(
        [np.interp(np.arange(256), (32, 128, 255), channel) for channel in COLOURS.T]
    ).astype(np.uint8)
    levels = cv2.convertScaleAbs(np.nan_to_num(np.maximum(strength, 0)), alpha=255)
    colour, opacity = (
        cv2.applyColorMap(levels, np.ascontiguousarray(table[:, None, channels]))
        for channels in ([0, 1, 2], [3, 3, 3])
    )
    return np.asarray(
        cv2.add(
            cv2.multiply(pixels, 255 - opacity, scale=1 / 255), cv2.multiply(colour, opacity, scale=1 / 255)
        ),
        np.uint8,
    )
