"""Telling masks from images in a folder, and pairing them by name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from fieldsight.arrays import Floats

MASK_ENDING = re.compile(r"[_\-. ](mask|gt|label|seg)$")
MASK_FOLDERS = (
    "ground_truth",
    "groundtruth",
    "gt",
    "mask",
    "masks",
    "labels",
    "annotations",
    "segmentations",
)
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "test", "train")
LOSSY = (".jpg", ".jpeg", ".jfif", ".webp", ".heic", ".avif")
# A mask is mostly a few levels. The magnetic tiles' soft-edged masks all reach this share.
MASK_FLATNESS = 0.6


def find_masks(names: Sequence[str], flatness: Floats) -> dict[int, int | None]:
    """For each file that is a mask, the position of its image, or None if that is gone.

    Outside `ground_truth`, a name alone is not enough: "masks" may be a class, and `a.png` beside
    `a.jpg` may be a photo. A mask there needs a partner and, unless its name ends in `_mask` or the
    like, must look like one.
    """
    files = [PurePosixPath(name.casefold()) for name in names]
    marked = [any(folder in MASK_FOLDERS for folder in file.parts[:-1]) for file in files]
    stems = [MASK_ENDING.sub("", file.stem) for file in files]
    by_key = defaultdict(list)
    for row, file in enumerate(files):
        by_key[tuple(f for f in file.parts[:-1] if f not in MASK_FOLDERS + IMAGE_FOLDERS), stems[row]].append(
            row
        )

    def is_mask_of(row: int, image: int) -> bool:
        if marked[image] or stems[image] != files[image].stem:
            return False
        if files[row].parts[0] == "ground_truth" or files[row].stem.endswith("mask") > files[
            image
        ].stem.endswith("mask"):
            return True
        beside = files[row].parent == files[image].parent and files[row].suffix not in LOSSY
        plainer = files[image].suffix in LOSSY or flatness[image] < MASK_FLATNESS
        named = marked[row] or stems[row] != files[row].stem
        return bool(flatness[row] >= MASK_FLATNESS and (named or (beside and plainer)))

    masks: dict[int, int | None] = {
        row: None for row, file in enumerate(files) if file.parts[0] == "ground_truth"
    }
    for rows in by_key.values():
        for row in rows:
            partners = [image for image in rows if image != row and is_mask_of(row, image)]
            if partners:
                # MVTec's train/good/000 and test/good/000 share a key; masks belong to test.
                masks[row] = max(
                    partners, key=lambda image: len(set(files[image].parts) & {*files[row].parts, "test"})
                )
    return {row: None if image in masks else image for row, image in masks.items()}
