"""Detectors: speed beside anomalib, accuracy, the false-alarm promise, a dirty folder, and scale.

Usage: detection.py [PART...], of: peer bottle sets autoencoder promise dirty scale. `peer` takes 15 minutes.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import cv2
import detection_tables
import numpy as np
import torch
from common import DATA, FIELDSIGHT, PEER_PYTHON, REPOSITORY, SHARED, header, row, run

import fieldsight
from fieldsight.nets.export import traced

BOTTLE = DATA / "bottle"
ANOMALIB_BANK_ROWS = 21_401
FAST_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def fit_and_test(name: str, data: Path, scratch: Path, *options: str, **environment: str) -> None:
    project = scratch / name
    fitted = run(FIELDSIGHT, "fit", data, "--project", project, "--json", *options, **environment)
    result, tested = fitted.json(), fieldsight.test(project=project)
    size = sum(file.stat().st_size for file in Path(result["folder"]).iterdir()) / 1e6
    figures = (tested.metrics[figure] for figure in ("auroc", "pixel_auroc", "aupro", "false_alarm_rate"))
    row(name, f"{fitted.seconds:.1f}", f"{fitted.peak_mb:.0f}", result["latency_ms"], f"{size:.1f}", *figures)


def table_header() -> None:
    header("set", "fit, s", "peak MB", "ms an image", "folder MB", "AUROC", "pixel", "AUPRO", "false alarms")


def folder_of(images: list[Path], folder: Path) -> Path:
    folder.mkdir(parents=True)
    for image in images:
        shutil.copy(image, folder / f"{image.parent.parent.name}-{image.parent.name}-{image.name}")
    return folder


def peer(scratch: Path) -> None:
    print(run(PEER_PYTHON, SHARED / "peers" / "anomalib_patchcore.py", BOTTLE, **FAST_ALLOCATOR).json())


def bottle(scratch: Path) -> None:
    table_header()
    fit_and_test("bottle, with the first export", BOTTLE, scratch, FIELDSIGHT_CACHE=str(scratch / "cache"))
    script = REPOSITORY / "benchmarks" / "detection_peer.py"
    print("anomalib in OpenVINO:", run(PEER_PYTHON, script, "--latency", ANOMALIB_BANK_ROWS).json())


def sets(scratch: Path) -> None:
    table_header()
    for name, options in (("tiles", ("--group", "tile")), ("commutators", ())):
        table = detection_tables.written(getattr(detection_tables, name)(), scratch / f"{name}.csv")
        fit_and_test(name, table, scratch, "--method", "patchcore", *options)


class RawPixels(torch.nn.Module):
    """In a backbone's place: each patch's own pixels."""

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        patches = torch.nn.functional.conv2d(
            pixels / 255, torch.eye(768).view(768, 3, 16, 16), stride=16, padding=7
        )
        return patches[:, :256], patches[:, 256:512], patches[:, 512:]


def autoencoder(scratch: Path) -> None:
    table_header()
    fit_and_test("bottle, on features", BOTTLE, scratch, "--method", "autoencoder")
    graph = traced(RawPixels(), torch.zeros(2, 3, 64, 64), ["pixels"], ["fine", "middle", "coarse"])
    with patch("fieldsight.methods.canvas.block_graph", return_value=graph):
        fieldsight.fit(BOTTLE, project=scratch / "pixels", method="autoencoder")
    print("on pixels, AUROC", fieldsight.test(project=scratch / "pixels").metrics["auroc"])


def promise(scratch: Path) -> None:
    header("set", "good images given", "false alarms on the rest, in each split", "certified")
    commutators = [DATA / path for path in detection_tables.commutators().filter(label="good")["path"]]
    for name, images, count in (
        ("bottle", sorted(BOTTLE.glob("*/good/*")), 60),
        ("commutators", commutators, 100),
    ):
        rates = []
        for seed in range(5):
            order = [images[place] for place in np.random.default_rng(seed).permutation(len(images))]
            home = scratch / f"{name}{seed}"
            result = fieldsight.fit(
                folder_of(order[:count], home / "good"),
                project=home / "project",
                seed=seed,
                false_alarms=0.05,
            )
            rates.append(
                np.mean(np.array(fieldsight.load(result.folder).predict(order[count:]).predicted) != "good")
            )
        row(
            name,
            count,
            ", ".join(f"{rate:.1%}" for rate in rates),
            f"{result.validation.goal.promises[0].promise.bound:.1%}",
        )


def dirty(scratch: Path) -> None:
    header("set", "defects hidden outside test", "named", "good ones named", "other defects flagged")
    for name in ("bottle", "toothbrush"):
        good = sorted((DATA / name).glob("train/good/*"))
        defects = [path for path in sorted((DATA / name).glob("test/*/*")) if path.parent.name != "good"]
        hidden = defects[:: len(defects) // 6][: len(good) // 20]
        folder, project = folder_of(good + hidden, scratch / name / "good"), scratch / name / "project"
        result = fieldsight.fit(folder, project=project)
        named = [
            image for finding in result.findings if finding.kind == "suspect_good" for image in finding.images
        ]
        visible = sum(
            Path(r["path"]).name.startswith("test") and r["split"] != "test"
            for r in fieldsight.split(project=project)
        )
        flagged = (
            np.array(fieldsight.load(result.folder).predict(set(defects) - set(hidden)).predicted) != "good"
        )
        row(
            name,
            visible,
            *(sum(image.startswith(side) for image in named) for side in ("test", "train")),
            f"{flagged.mean():.0%}",
        )


def scale(scratch: Path) -> None:
    """Bottles, each turned by an angle of its own."""
    header("good images", "fit, s", "peak MB", "add 20, then fit, s")
    rng, bottles = (
        np.random.default_rng(0),
        [cv2.imread(str(path)) for path in sorted(BOTTLE.glob("train/good/*"))],
    )
    for count in (200, 2000):
        home = scratch / str(count)
        for number in range(count + 20):
            file = home / ("good" if number < count else "more") / f"{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            turn = cv2.getRotationMatrix2D((256, 256), rng.uniform(0, 360), 1)
            cv2.imwrite(
                str(file),
                cv2.warpAffine(
                    bottles[number % len(bottles)], turn, (512, 512), borderMode=cv2.BORDER_REPLICATE
                ),
            )
        fitted = run(FIELDSIGHT, "fit", home / "good", "--project", home / "project", "--no-infer-groups")
        start = time.perf_counter()
        run(FIELDSIGHT, "add", home / "more", "--project", home / "project")
        run(FIELDSIGHT, "fit", "--project", home / "project")
        row(count, f"{fitted.seconds:.1f}", f"{fitted.peak_mb:.0f}", f"{time.perf_counter() - start:.1f}")


PARTS = {part.__name__: part for part in (peer, bottle, sets, autoencoder, promise, dirty, scale)}
for chosen in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as directory:
        PARTS[chosen](Path(directory))
