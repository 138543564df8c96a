"""ImageNet-C's 19 corruptions at 224 px, beside `imagecorruptions`: time, and distortion at each severity.

CORRUPTIONS_PYTHON names an environment with imagecorruptions-imaug, the maintained release, whose glass
blur is compiled. Each side runs `corruptions_side.py` on the same photos, on one thread.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import DATA, PEER_PYTHON, header, row, run

from fieldsight.images.corruptions import IMAGENET_C
from fieldsight.images.preprocess import Preprocess

PHOTOS = 12

paths = [sorted((DATA / name).rglob("*.jpg")) for name in ("trashnet", "office")]
photos = [Preprocess(224, 224)(path) for found in paths for path in found[:: len(found) * 2 // PHOTOS + 1]]
with tempfile.TemporaryDirectory() as folder:
    np.save(file := Path(folder, "photos.npy"), photos)
    ours, theirs = (
        run(python, Path(__file__).with_name("corruptions_side.py"), package, file, *IMAGENET_C).json()
        for python, package in (
            (sys.executable, "fieldsight"),
            (os.environ.get("CORRUPTIONS_PYTHON", PEER_PYTHON), "imagecorruptions"),
        )
    )

header("corruption", "ms", "peer's", "times faster", *(f"error at {level}" for level in range(1, 6)))
for name in IMAGENET_C:
    mine, other = ours[name], theirs[name]
    errors = (f"{a:.1f} / {b:.1f}" for a, b in zip(mine["error"], other["error"], strict=True))
    row(name, f"{mine['ms']:.2f}", f"{other['ms']:.2f}", f"{other['ms'] / mine['ms']:.1f}", *errors)
total, peer = (sum(found["ms"] for found in side.values()) for side in (ours, theirs))
row("all", f"{total:.1f}", f"{peer:.0f}", f"{peer / total:.1f}", *[""] * 5)
