"""Edited copies of real photos, for auditing.py."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def resize(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    factor = rng.uniform(0.4, 1.5)
    return photo.resize((round(photo.width * factor), round(photo.height * factor)))


def brighten(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(photo).enhance(rng.uniform(1.1, 1.4))


def crop(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    left, top, right, bottom = (rng.uniform(0, 0.1, 4) * (photo.size * 2)).round().astype(int)
    return photo.crop((left, top, photo.width - right, photo.height - bottom))


EDITS: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "re-saved": lambda photo, _: photo,
    "resized": resize,
    "mirrored": lambda photo, _: ImageOps.mirror(photo),
    "brightened": brighten,
    "cropped": crop,
}


def make_copies(photos: list[Path], folder: Path, seed: int) -> list[tuple[Path, Path, str]]:
    """Write one JPEG copy of each photo, taking the edits in turn; return (original, copy, edit)."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    made = []
    for index, original in enumerate(photos):
        edit = list(EDITS)[index % len(EDITS)]
        with Image.open(original) as photo:
            edited = EDITS[edit](ImageOps.exif_transpose(photo).convert("RGB"), rng)
        copy = folder / f"copy-{index:05}.jpg"
        edited.save(copy, quality=int(rng.integers(40, 75) if edit == "re-saved" else rng.integers(75, 96)))
        made.append((original, copy, edit))
    return made
