"""Time and peak memory of whole commands as the images grow tenfold. Usage: scale.py [COUNT...]"""

import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from common import DATA, FIELDSIGHT, header, row, run

FIT_UP_TO = 20_000
SIDE = 128


def write_images(folder: Path, count: int) -> None:
    """Distinct pictures: a turned crop of one photo, blended with another of its class."""
    rng = np.random.default_rng(0)
    classes = sorted((DATA / "trashnet").iterdir())
    photos = [
        [cv2.resize(cv2.imread(str(file)), (200, 200)) for file in sorted(c.iterdir())] for c in classes
    ]
    for number in range(count):
        label, crops = number % len(classes), []
        for _ in range(2):
            turn = cv2.getRotationMatrix2D((100, 100), rng.uniform(0, 360), rng.uniform(1, 1.6))
            turn[:, 2] -= rng.uniform(26, 46, 2)
            crops.append(cv2.warpAffine(photos[label][rng.integers(len(photos[label]))], turn, (SIDE, SIDE)))
        file = folder / classes[label].name / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(file), cv2.addWeighted(crops[0], 0.5, crops[1], 0.5, 0))


header("images", "command", "seconds", "peak MB")
for count in map(int, sys.argv[1:] or (2_000, 20_000, 100_000)):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_images(Path("images"), count)
        commands = ["audit images --quick", "split images -o split.csv"]
        if count <= FIT_UP_TO:
            commands += ["fit images", "test"]
        for command in commands:
            done = run(FIELDSIGHT, *command.split())
            row(
                f"{count:,}",
                command.split(" -o")[0].replace(" images", ""),
                f"{done.seconds:.1f}",
                f"{done.peak_mb:.0f}",
            )
