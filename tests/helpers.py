"""Made-up images and tables with known truth, and the public data where it is present."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data is not beside the checkout")


def photo(seed, label="good", size=(96, 96)):
    """A textured part of its own. A `spot` has a red disc on it, and a `crack` dark lines."""
    rng = np.random.default_rng(seed)
    layers = [
        cv2.resize(rng.normal(size=(n, n, 1)) + 0.2 * rng.normal(size=(n, n, 3)), size) for n in (4, 12, 40)
    ]
    pixels = np.clip(135 + 16 * sum(layers), 0, 255).astype(np.uint8)
    centre = (rng.uniform(0.3, 0.7, 2) * size).astype(int)
    if label == "spot":
        cv2.circle(pixels, tuple(centre.tolist()), min(size) // 5, (230, 20, 20), -1)
    if label == "crack":
        for _ in range(4):
            ends = (rng.random((2, 2)) * size).astype(int).tolist()
            cv2.line(pixels, ends[0], ends[1], (5, 5, 5), max(2, min(size) // 40))
    return pixels


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def make_folder(folder, counts, start=0):
    seed = start
    for label, count in counts.items():
        for _ in range(count):
            save(photo(seed, label), folder / label / f"{seed:04}.png")
            seed += 1
    return folder


def kinds(result):
    return [finding.kind for finding in result.findings]


def message(result, kind):
    return next(finding.message for finding in result.findings if finding.kind == kind)


def command(*arguments, status=0, **options):
    done = subprocess.run(
        [sys.executable, "-m", "fieldsight", *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        **options,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def command_json(*arguments, status=0):
    return json.loads(command(*arguments, "--json", status=status).stdout, parse_constant=pytest.fail)


def class_table(truth, values, kind="prob", **extra):
    """Predictions for classes named by their numbers."""
    return {
        "label": np.asarray(truth),
        **{f"{kind}.{k}": column for k, column in enumerate(np.asarray(values, float).T)},
        **extra,
    }
