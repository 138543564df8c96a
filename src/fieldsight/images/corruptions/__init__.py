"""What weather, optics and electronics do to a picture, at five severities.

The first 19 are ImageNet-C's (Hendrycks and Dietterich, 2019), with its parameters. Their lengths are in
pixels, and were chosen for pictures of about 224.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from fieldsight.arrays import Pixels
from fieldsight.errors import FieldsightError, UnreadableImageError, check_seed
from fieldsight.images.corruptions import blur, camera, digital, noise, weather
from fieldsight.images.decode import ImageSource, decode
from fieldsight.images.preprocess import for_viewing, to_rgb
from fieldsight.paths import printable

SEVERITIES = (1, 2, 3, 4, 5)
LONGEST_SIDE = 32_766  # OpenCV's warps hold coordinates in 16 bits

# RGB pixels, a level from 0 to 4, and the only source of chance. The pixels are never changed.
Effect = Callable[[Pixels, int, np.random.Generator], Pixels]


def _named(*effects: Effect) -> dict[str, Effect]:
    return {effect.__name__: effect for effect in effects}


IMAGENET_C = _named(
    *(noise.gaussian_noise, noise.shot_noise, noise.impulse_noise, noise.speckle_noise),
    *(blur.defocus_blur, blur.glass_blur, blur.motion_blur, blur.zoom_blur, blur.gaussian_blur),
    *(weather.snow, weather.frost, weather.fog, weather.spatter),
    *(digital.brightness, digital.contrast, digital.saturate),
    *(digital.elastic_transform, digital.pixelate, digital.jpeg_compression),
)
CAMERA = _named(
    *(camera.white_balance, camera.colour_processing, camera.underexposure, camera.overexposure),
    *(camera.low_resolution, camera.dirty_lens, camera.vignetting, camera.shifted_mount),
)
CORRUPTIONS = IMAGENET_C | CAMERA
# What `fit --robust` trains on. It never sees the others, so they show whether the gain carries over.
TRAINED = (
    *("gaussian_blur", "defocus_blur", "motion_blur", "gaussian_noise", "shot_noise", "impulse_noise"),
    *("jpeg_compression", "brightness", "contrast", "underexposure", "overexposure"),
    *("saturate", "white_balance"),
)
UNSEEN = tuple(name for name in CORRUPTIONS if name not in TRAINED)


@dataclass(frozen=True)
class Condition:
    """One corruption at one severity."""

    name: str
    severity: int

    def __post_init__(self) -> None:
        if self.name not in CORRUPTIONS:
            raise FieldsightError(f'There is no corruption "{self.name}". They are {", ".join(CORRUPTIONS)}.')
        if not isinstance(self.severity, Integral) or self.severity not in SEVERITIES:
            raise FieldsightError(f"A severity is 1, 2, 3, 4 or 5, not {self.severity!r}.")

    def __call__(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        """New RGB pixels of the same size."""
        return CORRUPTIONS[self.name](np.ascontiguousarray(pixels), self.severity - 1, rng)

    def on_camera(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        """The same, but a grey picture stays grey: a monochrome camera has no coloured noise or cast."""
        changed = self(pixels, rng)
        is_grey = all(np.array_equal(pixels[:, :, 1], pixels[:, :, other]) for other in (0, 2))
        return to_rgb(np.ascontiguousarray(changed[:, :, 1])) if is_grey else changed


def conditions(names: Iterable[str] = CORRUPTIONS, severities: Iterable[int] = SEVERITIES) -> list[Condition]:
    levels = list(severities)
    return [Condition(name, severity) for name in names for severity in levels]


def corrupt(image: ImageSource, name: str, severity: int, seed: int = 0) -> Pixels:
    """A path, bytes, Pillow image or array under one corruption, as RGB uint8 of the same size."""
    condition = Condition(name, severity)
    check_seed(seed)
    try:
        picture = decode(image)
    except UnreadableImageError as error:
        source = printable(image) if isinstance(image, str | os.PathLike) else "The image"
        raise FieldsightError(f"{source}: {error}.") from error
    if max(picture.size) > LONGEST_SIDE:
        raise FieldsightError(
            f"A side of {max(picture.size):,} pixels is over the limit of {LONGEST_SIDE:,} for corruptions. "
            "Shrink the image first."
        )
    return condition(to_rgb(for_viewing(picture)), np.random.default_rng(seed))
