"""Changes of tone, colour, shape and encoding."""

import cv2
import numpy as np
from numpy.random import Generator

from fieldsight.arrays import Pixels
from fieldsight.images.corruptions.fields import Array, in_colour, rounded, size_of


def brightness(pixels: Pixels, level: int, rng: Generator) -> Array:
    """Adds to HSV's value. Hue and saturation stay, so all three channels scale alike."""
    value = np.maximum.reduce(cv2.split(pixels))
    # Black has no hue, and becomes grey.
    lifted = cv2.add(pixels, in_colour((value == 0).view(np.uint8)))
    old = np.maximum(np.arange(256, dtype=np.float32), 1)
    gains = np.minimum(np.arange(256, dtype=np.float32) + 25.5 * (level + 1), 255) / old
    return cv2.multiply(lifted, in_colour(cv2.LUT(value, gains)), dtype=cv2.CV_8U)


def saturate(pixels: Pixels, level: int, rng: Generator) -> Array:
    gain, offset = ((0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2))[level]
    hsv = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2HSV)
    hsv[:, :, 1] = np.minimum(hsv[:, :, 1] * gain + offset, 1)
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


def contrast(pixels: Pixels, level: int, rng: Generator) -> Array:
    means = np.array(cv2.mean(pixels)[:3])
    curves = means + (np.arange(256)[:, None, None] - means) * (0.4, 0.3, 0.2, 0.1, 0.05)[level]
    return cv2.LUT(pixels, rounded(curves))


def elastic_transform(pixels: Pixels, level: int, rng: Generator) -> Array:
    """Smooth random displacements, as in the benchmark for pictures of any size (Michaelis et al., 2019)."""
    width, height = size_of(pixels)
    reach = (12.5, 16.25, 21.25, 25, 30)[level] * 0.005 * height
    # Both the reach and the smoothing grow with the picture, so a large one needs no finer field.
    across, down = min(width, 256), min(height, 256)
    reach *= (across * down / (width * height)) ** 0.5
    jitter = (rng.random((down, across, 2), np.float32) - 0.5) * (2 * reach)
    kernels = (cv2.getGaussianKernel(2 * round(0.03 * side) + 1, 0.01 * side) for side in (across, down))
    field = cv2.sepFilter2D(jitter, -1, next(kernels), next(kernels), borderType=cv2.BORDER_REFLECT)
    columns, rows = cv2.split(cv2.resize(field, (width, height)))
    columns += np.arange(width, dtype=np.float32)
    rows += np.arange(height, dtype=np.float32)[:, None]
    return cv2.remap(pixels, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def pixelate(pixels: Pixels, level: int, rng: Generator) -> Array:
    share, size = (0.6, 0.5, 0.4, 0.3, 0.25)[level], size_of(pixels)
    # Bilinear steps of at most a half reach every pixel, in a third of the time of averaging by area.
    small: Array = pixels
    for step in (0.5, share) if share < 0.5 else (share,):
        small = cv2.resize(small, [max(1, int(side * step)) for side in size])
    return cv2.resize(small, size, interpolation=cv2.INTER_NEAREST_EXACT)


def jpeg_compression(pixels: Pixels, level: int, rng: Generator) -> Array:
    quality = (cv2.IMWRITE_JPEG_QUALITY, (25, 18, 15, 10, 7)[level])
    encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), quality)[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
