"""Make edited copies of real photos, and count how many the link finder pairs with their originals.

Usage: python benchmarks/edited_copies.py SHARED_DATA_FOLDER
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from fieldsight.dataset.lookalikes import find_links
from fieldsight.images.signature import SOURCE_SIDE, signature

SETS = ("trashnet", "office/amazon", "bottle/train", "toothbrush/train", "commutators/images")
MOST_COPIES = 600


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


def find_copies(paths: list[Path]) -> list[tuple[Path, Path]]:
    signatures, sizes = [], []
    for path in paths:
        with Image.open(path) as image:
            sizes.append(image.size)
            image.draft("L", (SOURCE_SIDE, SOURCE_SIDE))
            signatures.append(signature(np.asarray(image.convert("L"))))
    links = find_links(np.stack(signatures), np.array(sizes), np.full(len(paths), np.nan))
    return [(paths[first], paths[second]) for first, second in links.copies]


def measure(photos: list[Path], seed: int) -> str:
    """Recall by edit, and false pairs. Some originals are copies of each other; those are counted apart."""
    chosen = np.random.default_rng(seed).permutation(len(photos))[: min(MOST_COPIES, len(photos) // 2)]
    with tempfile.TemporaryDirectory() as folder:
        made = make_copies([photos[index] for index in chosen], Path(folder), seed)
        found = {frozenset(pair) for pair in find_copies(photos + [copy for _, copy, _ in made])}
    hits = {
        edit: [frozenset((original, copy)) in found for original, copy, kind in made if kind == edit]
        for edit in EDITS
    }
    total = sum(map(sum, hits.values()))
    by_edit = ", ".join(f"{edit} {np.mean(hit):.3f}" for edit, hit in hits.items())
    source = {copy: original for original, copy, _ in made}
    natural = {pair for pair in found if pair.isdisjoint(source)}
    sources = [frozenset(source.get(path, path) for path in pair) for pair in found]
    false = sum(len(pair) == 2 and pair not in natural for pair in sources)
    return f"found {total} of {len(made)} ({by_edit}); {false} false; {len(natural)} pairs among originals"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the shared data folder")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in SETS:
        print(f"{name}: {measure(sorted((arguments.data / name).rglob('*.jpg')), arguments.seed)}")


if __name__ == "__main__":
    main()
