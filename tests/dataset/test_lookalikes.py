import csv
import io
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from fieldsight.dataset.lookalikes import Links, find_links
from fieldsight.images.signature import SIGNATURE_SHAPE, SOURCE_SIDE, signature
from fieldsight.stats.components import components

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent")


def to_pixels(image: np.ndarray) -> np.ndarray:
    return np.clip(image, 0, 255).round().astype(np.uint8)


def scene(seed: int, height: int = 192, width: int = 256) -> np.ndarray:
    """Detail at every scale, as a photo has."""
    rng = np.random.default_rng(seed)
    layers = [rng.normal(size=(height // step, width // step)) * step**0.6 for step in (2, 4, 8, 16, 32)]
    total = sum(cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC) for layer in layers)
    return to_pixels(110 + 35 * total / np.std(total))


def scenes(count: int) -> list[np.ndarray]:
    return [scene(1000 + seed) for seed in range(count)]


def noisy(image: np.ndarray, seed: int) -> np.ndarray:
    return to_pixels(image + np.random.default_rng(seed).normal(0, 4, image.shape))


def part_under_camera(seed: int) -> np.ndarray:
    """One fixed background, and a different part in its middle."""
    image = scene(0)
    image[64:128, 96:160] = scene(seed + 1, 64, 64)
    return image


def resave(image: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=50)
    return np.asarray(Image.open(file))


def link(images: Sequence[np.ndarray], times: Sequence[float] | None = None) -> Links:
    signatures = np.array([signature(image) for image in images], np.uint8).reshape(-1, *SIGNATURE_SHAPE)
    sizes = np.array([image.shape[::-1] for image in images], np.int64).reshape(-1, 2)
    return find_links(signatures, sizes, np.array([np.nan] * len(images) if times is None else times, float))


def link_files(paths: Sequence[Path]) -> Links:
    signatures, sizes = [], []
    for path in paths:
        with Image.open(path) as image:
            sizes.append(image.size)
            image.draft("L", (SOURCE_SIDE, SOURCE_SIDE))
            signatures.append(signature(np.asarray(image.convert("L"))))
    return find_links(np.stack(signatures), np.array(sizes), np.full(len(paths), np.nan))


def groups(links: Links, count: int) -> np.ndarray:
    return components(count, [links.copies, links.shots])


def group_sizes(links: Links, count: int) -> list[int]:
    return sorted(np.bincount(groups(links, count)).tolist(), reverse=True)


EDITS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "re-saved": resave,
    "resized": lambda image: cv2.resize(image, (160, 120), interpolation=cv2.INTER_AREA),
    "mirrored": lambda image: image[:, ::-1],
    "brightened": lambda image: to_pixels(image * 1.35),
    "cropped all round": lambda image: image[19:-19, 25:-25],
    "cropped at a corner": lambda image: image[19:, :-25],
    "cropped and scaled back": lambda image: cv2.resize(image[10:-10, 13:-13], (256, 192)),
    "mirrored and cropped": lambda image: image[:-12, :20:-1],
}


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 3), (80, 80), (131, 977)])
def test_a_signature_has_one_shape_and_keeps_the_grey_level(shape):
    thumbnail = signature(np.full(shape, 77, np.uint8))
    assert thumbnail.dtype == np.uint8
    assert np.array_equal(thumbnail, np.full(SIGNATURE_SHAPE, 77))


@pytest.mark.parametrize("count", [0, 1, 2, 10, 17])
def test_unrelated_images_give_no_links(count):
    links = link(scenes(count), times=range(count))
    assert links.copies.shape == links.shots.shape == (0, 2)
    assert links.copies.dtype == links.shots.dtype == np.int64


@pytest.mark.parametrize("others", [0, 30])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_found(edit, others):
    links = link([scene(0), EDITS[edit](scene(0)), *scenes(others)])
    assert links.copies.tolist() == [[0, 1]]
    assert len(links.shots) == 0


def test_a_photo_alone_with_all_its_copies_is_one_group():
    images = [scene(0), *(edit(scene(0)) for edit in EDITS.values())]
    assert group_sizes(link(images), len(images)) == [len(images)]


def test_a_moved_frame_is_a_shot_and_not_a_copy():
    wide = scene(0, 224, 288)
    links = link([wide[:192, :256], to_pixels(0.7 * wide[5:197, 7:263]), *scenes(10)])
    assert links.shots.tolist() == [[0, 1]]
    assert len(links.copies) == 0


def test_blank_and_smooth_images_stay_apart():
    flat = [np.full((64, 64), level, np.uint8) for level in range(0, 256, 15)]
    ramps = [to_pixels(np.tile(np.linspace(0, top, 64), (64, 1))) for top in range(100, 256, 10)]
    images = [*flat, *ramps, *(noisy(flat[8], seed) for seed in range(20))]
    assert group_sizes(link(images), len(images))[0] == 1


def test_a_class_of_drawn_shapes_is_not_a_group():
    rng = np.random.default_rng(0)
    images = [np.full((96, 96), 60, np.uint8) for _ in range(120)]
    for index, image in enumerate(images):
        x, y, size = *rng.integers(42, 54, 2).tolist(), int(rng.integers(18, 26))
        if index % 2:
            cv2.circle(image, (x, y), size, 200, -1)
        else:
            cv2.rectangle(image, (x - size, y - size), (x + size, y + size), 200, -1)
    assert group_sizes(link(images), len(images))[0] <= 12


@pytest.mark.parametrize(("frames", "pan"), [(30, 0), (200, 0), (30, 3), (150, 1)])
def test_a_video_among_photos_is_one_group(frames, pan):
    wide = scene(0, 192, 448)
    video = [noisy(wide[:, pan * frame : pan * frame + 256], frame) for frame in range(frames)]
    assert group_sizes(link(video + scenes(60)), frames + 60) == [frames] + [1] * 60


@pytest.mark.parametrize("others", [0, 60])
@pytest.mark.parametrize("seconds_apart", [np.nan, 1.0])
def test_parts_under_one_camera_stay_apart(seconds_apart, others):
    images = [part_under_camera(seed) for seed in range(60)] + scenes(others)
    links = link(images, times=seconds_apart * np.arange(len(images)))
    assert len(links.copies) == len(links.shots) == 0


def test_repeated_shots_under_one_camera_are_grouped_by_part():
    images = [noisy(part_under_camera(index // 3), index) for index in range(60)]
    labels = groups(link(images), 60).reshape(20, 3)
    assert (labels == labels[:, :1]).all()
    assert len(np.unique(labels)) == 20


def test_capture_times_join_the_bursts_of_a_fixed_camera():
    images = [part_under_camera(seed) for seed in range(60)]
    times = [600 * (index // 3) + index % 3 for index in range(60)]
    assert group_sizes(link(images, times), 60) == [3] * 20


def test_links_do_not_change_between_runs():
    images = [noisy(scene(index // 4), index) for index in range(160)]
    once, again = link(images), link(images)
    assert group_sizes(once, 160) == [4] * 40
    assert np.array_equal(once.copies, again.copies)
    assert np.array_equal(once.shots, again.shots)


@needs_data
@pytest.mark.parametrize("name", ["bottle", "toothbrush"])
def test_real_parts_under_one_camera_are_neither_copies_nor_groups(name):
    paths = sorted((DATA / name).glob("t*/*/*.jpg"))
    links = link_files(paths)
    assert len(links.copies) == 0
    assert len(group_sizes(links, len(paths))) >= 0.97 * len(paths)


@needs_data
def test_a_split_by_inferred_group_keeps_tiles_whole():
    with (DATA / "magnetic-tile.csv").open() as file:
        rows = list(csv.DictReader(file))
    tiles = np.array([row["tile"] for row in rows])
    labels = groups(link_files([DATA / row["path"] for row in rows]), len(rows))
    rng = np.random.default_rng(0)
    tests = [(rng.random(len(rows)) < 0.2)[labels] for _ in range(50)]
    assert np.mean([np.isin(tiles[test], tiles[~test]).mean() for test in tests]) <= 0.05
    assert np.bincount(labels).max() <= 0.05 * len(rows)
