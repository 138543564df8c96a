"""Costs, int8, search and export, through the command: python devices.py PART... [--keep FOLDER]"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

from common import DATA, FIELDSIGHT, PEER_PYTHON, SETS, Run, header, row, run

import fieldsight
from fieldsight.images.decode import decode
from fieldsight.nets.catalogue import DEFAULT_BACKBONE
from fieldsight.project.project import Project

TRASHNET = SETS["TrashNet"][0]
PUBLISHED = {"resnet50": 4.1, "mobilenetv2_100": 0.30, "efficientnet_b0": 0.39, "vit_base_patch16_224": 17.6}
QUANTISED = (DEFAULT_BACKBONE, "mobilenetv3_large_100.ra_in1k", "efficientnet_b0.ra_in1k")
TARGETS = ("onnx", "openvino", "litert", "coreml", "tensorrt")
PEER_EXPORT = """
import os, sys
os.chdir(sys.argv[2])
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=sys.argv[2])
from ultralytics import YOLO, settings
settings.update({"sync": False})
plain = {"simplify": False} if sys.argv[1] == "onnx" else {}
YOLO("yolo26n-cls.yaml").export(format=sys.argv[1], imgsz=224, **plain)
"""


def command(home: Path, *arguments: object) -> Run:
    return run(FIELDSIGHT, *arguments, "--project", home, "--json")


def fitted(home: Path, backbone: str, precision: str) -> Any:
    """Kept beside the project, so that one part can use another's models."""
    kept = home / f"{backbone}-{precision}.json"
    if not kept.exists():
        done = command(home / "trash", "fit", TRASHNET, "--backbone", backbone, "--precision", precision)
        kept.write_text(done.output)
    return Run(0, 0, kept.read_text()).json()


def costs(home: Path) -> None:
    header("network", "GMACs", "published", "million parameters", "estimate, ms", "seconds", "peak MB")
    for name, published in PUBLISHED.items():
        done = command(home, "profile", name, "--seconds", 0, "--device-gmacs", 200, "--utilization", 0.3)
        found = done.json()
        figures = (
            f"{found['macs'] / 1e9:.3f}",
            published,
            f"{found['parameters'] / 1e6:.2f}",
            f"{found['estimated_ms']:.1f}",
        )
        row(name, *figures, f"{done.seconds:.1f}", f"{done.peak_mb:.0f}")


def int8(home: Path) -> None:
    header("backbone", "precision", "test accuracy", "macro recall", "MB")
    for backbone in QUANTISED:
        for precision in ("fp32", "int8"):
            model = fitted(home, backbone, precision)
            metrics = command(home / "trash", "test", "--model", model["model"]).json()["metrics"]
            megabytes = Path(model["folder"], "model.onnx").stat().st_size / 1e6
            scores = (f"{metrics[name]['value']:.3f}" for name in ("accuracy", "macro_recall"))
            row(backbone, model["precision"], *scores, f"{megabytes:.1f}")


def runtimes(home: Path) -> None:
    header("backbone", "runtime", "precision", "threads", "median ms", "99th percentile")
    for precision in ("fp32", "int8"):
        model = fitted(home, DEFAULT_BACKBONE, precision)
        done = command(home / "trash", "profile", model["model"], "--precision", precision)
        for timing in done.json()["measured"]:
            row(DEFAULT_BACKBONE, *list(timing.values())[:5])
        print(f"profile took {done.seconds:.1f} s and {done.peak_mb:.0f} MB")


def search(home: Path) -> None:
    done = command(home / "search", "search", TRASHNET, "--latency", 2)
    header("candidate", "ms", "macro recall", "images", "front", "note")
    for c in done.json()["candidates"]:
        row(
            c["name"],
            c["latency_ms"],
            f"{c['score']:.3f}",
            c["images"],
            c["pareto"],
            "chosen" if c["chosen"] else c["ruled_out"],
        )
    _judge(home / "search", done)


def quick(home: Path) -> None:
    _judge(home / "quick", command(home / "quick", "fit", TRASHNET, "--latency", 5))


def _judge(project: Path, done: Run) -> None:
    model, paths = (
        fieldsight.load(done.json()["folder"]),
        Project(project).dataset().part("validation")["path"],
    )
    again = [model.measure_latency(decode(path).pixels) for path in paths[::30]]
    header("model", "seconds", "peak MB", "ms", "ms on ten other images", "test accuracy")
    row(
        f"{model.card.backbone} at {model.card.preprocess.width} px in {model.card.precision}",
        f"{done.seconds:.0f}",
        f"{done.peak_mb:.0f}",
        done.json()["latency_ms"],
        sorted(again),
        command(project, "test").json()["metrics"]["accuracy"],
    )


def export(home: Path) -> None:
    models = {
        precision: fitted(home, DEFAULT_BACKBONE, precision)["folder"] for precision in ("fp32", "int8")
    }
    models["detector"] = command(home / "bottle", "fit", DATA / "bottle").json()["folder"]
    header("model", "target", "checked", "images", "agreement", "simulated", "largest difference")
    for name, folder in models.items():
        for target in TARGETS:
            # A detector's validation has only good parts, which say little about a threshold.
            images = ("--images", DATA / "bottle" / "test") if name == "detector" else ()
            found = run(
                FIELDSIGHT,
                "export",
                "--model",
                folder,
                "--to",
                target,
                "-o",
                home / f"{name}-{target}",
                *images,
                "--json",
            ).json()
            row(
                name,
                target,
                *(
                    found[key]
                    for key in ("checked", "images", "agreement", "simulated_agreement", "largest_difference")
                ),
            )


def export_speed(home: Path) -> None:
    """Ultralytics does not run what it exports, so ours is timed with and without its check."""
    folder = Path(fitted(home, DEFAULT_BACKBONE, "fp32")["folder"])
    alone = shutil.copytree(folder, home / "alone", dirs_exist_ok=True)
    header("target", "seconds", "with the check", "peak MB", "Ultralytics")
    for target in TARGETS[:4]:
        bare, checked = (
            run(FIELDSIGHT, "export", "--model", model, "--to", target, "-o", home / "timed")
            for model in (alone, folder)
        )
        # The peers' environment holds only these two of its converters.
        peer = run(PEER_PYTHON, "-c", PEER_EXPORT, target, home) if target in TARGETS[:2] else None
        row(
            target,
            f"{bare.seconds:.1f}",
            f"{checked.seconds:.1f}",
            f"{checked.peak_mb:.0f}",
            peer and f"{peer.seconds:.1f}",
        )


PARTS = {part.__name__: part for part in (costs, int8, runtimes, search, quick, export, export_speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--keep", type=Path, help="a folder for the projects, to use them again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for part in options.parts:
            PARTS[part]((options.keep or Path(temporary)).resolve())
