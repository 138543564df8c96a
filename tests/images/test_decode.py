import io

import cv2
import numpy as np
import pytest
from helpers import DATA, needs_data, photo, save
from PIL import Image

from fieldsight.errors import FieldsightError, UnreadableImageError
from fieldsight.images.decode import decode, decode_mask
from fieldsight.images.formats import image_files
from fieldsight.images.preprocess import Preprocess, extremes, parse_region, training_range

PREPROCESS = Preprocess(64, 64)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_gives_the_upright_picture_and_mask(kind):
    exif = Image.Exif()
    exif[274] = 6
    stored = Image.fromarray(photo(0, "spot", (320, 200)))
    upright = np.rot90(np.asarray(Image.open(io.BytesIO(encoded(stored, kind)))), -1)
    turned = encoded(stored, kind, exif=exif)
    assert np.array_equal(decode(turned).pixels, upright)
    assert np.array_equal(decode_mask(turned), upright.max(axis=2))
    assert decode(turned, least=(50, 80)).size == (200, 320)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_deep_ramp_survives_under_one_rule(bits):
    ramp = np.tile(np.linspace(0, 2**bits - 1, 256).astype(np.uint16), (256, 1))
    preprocess = Preprocess(
        256, 256, value_range=training_range(np.array([[0, ramp.max()], [np.nan, np.nan]]))
    )
    assert np.array_equal(preprocess(encoded(Image.fromarray(ramp), "PNG"))[0, :, 0], np.arange(256))
    assert preprocess(encoded(Image.fromarray(ramp // 2), "PNG")).max() == 127


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_twelve_bit_colour_keeps_its_levels(suffix):
    pixels = photo(0).astype(np.uint16) * 16
    content = cv2.imencode(suffix, pixels[:, :, ::-1])[1].tobytes()
    assert np.array_equal(decode(content).pixels, pixels)
    assert np.array_equal(PREPROCESS(content), PREPROCESS(pixels))


def test_a_narrow_band_with_a_hot_pixel_is_spread_out():
    thermal = np.tile(np.arange(7000, 7256, dtype=np.uint16), (256, 1))
    thermal[5, 5] = 65535
    preprocess = Preprocess(256, 256, value_range=training_range(np.array([extremes(thermal)])))
    assert len(np.unique(preprocess(thermal))) > 200


def test_what_lies_under_alpha_zero_does_not_count():
    first = np.dstack([photo(0), np.full((96, 96), 255, np.uint8)])
    first[:40, :, 3] = 0
    second = first.copy()
    second[:40, :, :3] = 7
    assert np.array_equal(*(PREPROCESS(encoded(Image.fromarray(rgba), "PNG")) for rgba in (first, second)))


def test_cmyk_red_is_red():
    pixels = PREPROCESS(encoded(Image.new("CMYK", (32, 32), (0, 255, 255, 0)), "JPEG"))
    assert np.abs(pixels.astype(int) - [255, 0, 0]).max() < 4


def test_a_palette_is_colours_as_an_image_and_indices_as_a_mask():
    indices = np.arange(16, dtype=np.uint8).reshape(4, 4) % 4
    palette = np.array([[9, 9, 9], [200, 0, 0], [0, 200, 0], [0, 0, 200]], np.uint8)
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    assert np.array_equal(decode(encoded(image, "PNG")).pixels, palette[indices])
    assert np.array_equal(decode_mask(encoded(image, "PNG")), indices)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF"])
def test_a_file_cut_in_half_is_never_padded(kind):
    content = encoded(Image.fromarray(photo(0, size=(400, 400))), kind)
    assert decode(content).size == (400, 400)
    with pytest.raises(UnreadableImageError):
        PREPROCESS(content[: len(content) // 2])


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "empty"), (b"<html></html>", "not an image"), (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not an image")],
)
def test_other_content_is_refused_with_the_reason(content, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode(content)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_bytes_only_ever_raise_our_error():
    rng, refused = np.random.default_rng(0), 0
    for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"):
        whole = np.frombuffer(encoded(Image.fromarray(photo(0, size=(32, 32))), kind), np.uint8)
        for _ in range(100):
            damaged = whole.copy()
            damaged[rng.integers(0, 200, 4)] = rng.integers(0, 256, 4)
            try:
                assert PREPROCESS(damaged.tobytes(), 2).shape == (64, 64, 3)
            except UnreadableImageError:
                refused += 1
    assert 100 < refused < 600


def test_content_decides_the_format(tmp_path):
    assert np.array_equal(decode(save(photo(0), tmp_path / "a.jpg", format="PNG")).pixels, photo(0))


@pytest.mark.parametrize("side", [11_500, 20_000])
def test_a_valid_image_over_the_limit_is_too_large_not_corrupt(side):
    with pytest.raises(UnreadableImageError, match=r"too large.*--max-megapixels"):
        decode(encoded(Image.new("1", (side, side)), "PNG"))


def test_a_hairline_survives_shrinking_wherever_it_lies():
    for column in range(0, 1000, 37):
        pixels = np.full((50, 1000), 255, np.uint8)
        pixels[:, column] = 0
        assert PREPROCESS(pixels).min() < 250


def test_a_region_is_cut_exactly_or_refused():
    assert np.array_equal(Preprocess(20, 10, (5, 7, 20, 10))(photo(0)), photo(0)[7:17, 5:25])
    with pytest.raises(UnreadableImageError, match="does not fit"):
        Preprocess(20, 10, (90, 0, 20, 10))(photo(0))
    with pytest.raises(FieldsightError, match="--roi"):
        parse_region("1,2,3")


def test_a_callers_pillow_image_is_not_reduced():
    image = Image.open(io.BytesIO(encoded(Image.fromarray(photo(0, size=(1200, 1200))), "JPEG")))
    PREPROCESS(image)
    assert image.size == (1200, 1200)


def test_listing_takes_any_case_and_no_clutter(tmp_path):
    for name in ("a.JPG", "b.Png", "c.jpeg", "Thumbs.db", "._a.JPG", "__MACOSX/d.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list(image_files(str(tmp_path))) == [str(tmp_path / name) for name in ("a.JPG", "b.Png", "c.jpeg")]


@needs_data
def test_every_sample_format_is_found_and_read():
    files = [
        str(file) for file in (DATA / "formats").rglob("*") if file.is_file() and "LICENSE" not in file.name
    ]
    assert sorted(image_files(str(DATA / "formats"))) == sorted(files)
    assert {PREPROCESS(file).shape for file in files} == {(64, 64, 3)}


@needs_data
def test_all_eight_orientations_show_one_picture():
    pictures = [
        PREPROCESS(file).astype(int) for file in (DATA / "formats" / "exif-orientation").glob("*.jpg")
    ]
    assert max(np.abs(picture - pictures[0]).mean() for picture in pictures) < 3


def test_the_pixels_of_a_deep_colour_file_can_be_given_again():
    deep = np.arange(48, dtype=np.uint16).reshape(4, 4, 3) * 80
    pixels = decode(cv2.imencode(".png", deep[:, :, ::-1])[1].tobytes()).pixels
    assert np.array_equal(decode(pixels).pixels, deep)
