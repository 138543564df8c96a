import colorsys
import io
import random

import numpy as np
import pytest
from helpers import photo, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats

from fieldsight import FieldsightError, corrupt
from fieldsight.images.corruptions import CORRUPTIONS, IMAGENET_C, SEVERITIES, Condition
from fieldsight.images.corruptions.blur import _scattered

COLOUR = photo(0, "spot", (80, 24))
GREY = photo(1, "crack", (48, 48))[:, :, 0]


def error(first, second):
    return np.sqrt(np.mean((first.astype(float) - second) ** 2))


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("image", [GREY, COLOUR], ids=["grey", "colour"])
def test_every_severity_gives_an_image_of_the_same_size_and_repeats_with_its_seed(name, image):
    before, states = image.copy(), (np.random.get_state()[1].copy(), random.getstate())  # noqa: NPY002
    for severity in SEVERITIES:
        changed = corrupt(image, name, severity, seed=3)
        assert (changed.shape, changed.dtype) == ((*image.shape[:2], 3), np.uint8)
        assert np.array_equal(changed, corrupt(image, name, severity, seed=3))
        assert not np.shares_memory(changed, image)
    assert np.array_equal(image, before)
    assert np.array_equal(np.random.get_state()[1], states[0])  # noqa: NPY002
    assert random.getstate() == states[1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 3), (4, 1), (3, 700), (700, 5)])
def test_any_size_and_a_blank_frame_work(size):
    for name in CORRUPTIONS:
        for severity, value in zip(SEVERITIES, (0, 255, 0, 90, 255), strict=True):
            assert corrupt(np.full(size, value, np.uint8), name, severity).shape == (*size, 3), name


@given(st.sampled_from(list(CORRUPTIONS)), st.integers(1, 5), st.integers(1, 300), st.integers(1, 300))
def test_a_view_of_an_array_is_corrupted_as_its_copy_is(name, severity, width, height):
    view = photo(2, size=(width, height))[::-1, :, ::-1]
    changed = corrupt(view, name, severity)
    assert changed.shape == view.shape
    assert np.array_equal(changed, corrupt(view.copy(), name, severity))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_the_worst_severity_distorts_more_than_the_mildest(name):
    image = photo(4, "spot", (224, 224))
    mild, severe = (
        np.mean([error(corrupt(image, name, s, seed), image) for seed in range(4)]) for s in (1, 5)
    )
    assert 0.3 < mild < severe


def test_noise_has_the_published_distributions():
    flat = np.full((300, 300, 3), 102, np.uint8)
    assert corrupt(flat, "gaussian_noise", 1).std() == pytest.approx(0.08 * 255, rel=0.01)
    assert corrupt(flat, "speckle_noise", 2).std() == pytest.approx(0.2 * 102, rel=0.01)
    stuck = corrupt(flat, "impulse_noise", 4)
    assert [np.mean(stuck == value) for value in (0, 255)] == pytest.approx([0.085, 0.085], abs=0.003)
    photons = np.rint(corrupt(flat, "shot_noise", 3).ravel() / 255 * 12).astype(int)
    assert np.bincount(photons)[:12] / len(photons) == pytest.approx(
        stats.poisson(4.8).pmf(range(12)), abs=0.004
    )
    assert not np.array_equal(corrupt(flat, "gaussian_noise", 1, 0), corrupt(flat, "gaussian_noise", 1, 1))


def test_blurs_jpeg_and_pixelation_agree_with_scipy_and_pillow():
    image = photo(5, "crack", (120, 90))
    blurred = ndimage.gaussian_filter(image.astype(float), (3, 3, 0), mode="nearest")
    assert error(corrupt(image, "gaussian_blur", 3), blurred) < 0.6
    Image.fromarray(image).save(buffer := io.BytesIO(), "JPEG", quality=15)
    assert error(corrupt(image, "jpeg_compression", 3), np.asarray(Image.open(buffer))) < 1
    for severity, share in zip(SEVERITIES, (0.6, 0.5, 0.4, 0.3, 0.25), strict=True):
        small = Image.fromarray(image).resize((int(120 * share), int(90 * share)), Image.Resampling.BOX)
        expected = error(np.asarray(small.resize((120, 90), Image.Resampling.NEAREST)), image)
        assert error(corrupt(image, "pixelate", severity), image) == pytest.approx(expected, rel=0.15)
    disc = (np.hypot(*np.ogrid[-7:8, -7:8]) <= 6)[:, :, None]
    defocused = ndimage.convolve(image.astype(float), disc / disc.sum(), mode="mirror")
    assert error(corrupt(image, "defocus_blur", 3), ndimage.gaussian_filter(defocused, (0.5, 0.5, 0))) < 0.6


def test_brightness_and_saturation_agree_with_colorsys():
    image = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    image[0, :3] = [[0], [255], [40]]
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3) / 255]
    brighter = [colorsys.hsv_to_rgb(h, s, min(v + 0.3, 1)) for h, s, v in hsv]
    richer = [colorsys.hsv_to_rgb(h, min(5 * s + 0.1, 1), v) for h, s, v in hsv]
    for name, severity, expected in (("brightness", 3, brighter), ("saturate", 4, richer)):
        assert corrupt(image, name, severity).reshape(-1, 3) == pytest.approx(
            255 * np.array(expected), abs=0.6
        )


def test_glass_moves_pixels_as_copying_them_one_by_one_does():
    width, height, reach = 17, 13, 3
    moves = np.random.default_rng(0).integers(
        36, size=(height - 2 * reach, width - 2 * reach), dtype=np.uint16
    )
    places = np.arange(width * height).reshape(height, width)
    for y in range(height - reach, reach, -1):
        for x in range(width - reach, reach, -1):
            down, across = divmod(int(moves[y - reach - 1, x - reach - 1]), 2 * reach)
            places[y, x] = places[y + down - reach, x + across - reach]
    assert np.array_equal(_scattered((width, height), reach, np.random.default_rng(0)), places.ravel())


def test_exposure_and_vignetting_count_in_stops_of_light():
    def stops(name, severity):
        return 2.2 * np.log2(corrupt(np.full((201, 301), 120, np.uint8), name, severity)[:, :, 0] / 120)

    assert stops("overexposure", 2) == pytest.approx(1, abs=0.03)
    assert stops("underexposure", 4) == pytest.approx(-2, abs=0.03)
    assert stops("vignetting", 3)[[100, 0], [150, 0]] == pytest.approx([0, -2.5], abs=0.05)


def test_a_monochrome_camera_stays_monochrome():
    grey = np.dstack([GREY] * 3)
    noisy = Condition("gaussian_noise", 1).on_camera(grey, np.random.default_rng(0))
    assert np.ptp(noisy, axis=2).max() == 0
    assert error(noisy, grey) == pytest.approx(0.08 * 255, rel=0.1)
    assert np.ptp(Condition("gaussian_noise", 1).on_camera(COLOUR, np.random.default_rng(0)), axis=2).any()


def test_a_path_bytes_and_a_pillow_image_are_corrupted_as_their_pixels_are(tmp_path):
    path = save(COLOUR, tmp_path / "a.png")
    for source in (path, path.read_bytes(), Image.fromarray(COLOUR)):
        assert np.array_equal(corrupt(source, "snow", 2), corrupt(COLOUR, "snow", 2))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((COLOUR, "blur", 1), "gaussian_noise, shot_noise.*shifted_mount"),
        *(((COLOUR, "fog", severity), "1, 2, 3, 4 or 5") for severity in (0, 6, 2.0, "3")),
        ((COLOUR, "fog", 1, -1), "--seed"),
        ((np.zeros((1, 40_000), np.uint8), "fog", 1), "32,766"),
        (("missing.png", "fog", 1), "missing.png: no such file"),
    ],
)
def test_bad_input_is_refused_with_what_is_valid(arguments, words):
    assert len(IMAGENET_C) == 19
    with pytest.raises(FieldsightError, match=words):
        corrupt(*arguments)
