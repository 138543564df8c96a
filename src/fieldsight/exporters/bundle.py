"""A folder that runs a model without fieldsight: the network, its settings and a script."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from fieldsight.errors import FieldsightError
from fieldsight.exporters.targets import TARGETS, Target
from fieldsight.images.formats import FORMATS
from fieldsight.images.preprocess import MOST_STRETCH, OVERSAMPLING
from fieldsight.progress import tracked
from fieldsight.runtime.model import Model

SCRIPTS = Path(__file__).with_name("scripts")
SETTINGS_FILE = "bundle.json"
PACKAGES = ("numpy", "opencv-python-headless", "pillow", "pillow-heif")


def write_bundle(model: Model, target: Target, folder: Path, max_megapixels: float) -> None:
    card = model.card
    target.write(
        model.graph, np.zeros((1, card.preprocess.height, card.preprocess.width, 3), np.uint8), folder
    )
    shutil.copy(SCRIPTS / "run.py", folder)
    shutil.copy(SCRIPTS / f"with_{target.name}.py", folder / "network.py")
    (folder / "requirements.txt").write_text("\n".join([*PACKAGES, *target.packages, ""]), encoding="utf-8")
    settings = {
        "model": card.id,
        "method": card.method,
        "target": target.name,
        "precision": card.precision,
        "classes": card.classes,
        "preprocess": asdict(card.preprocess),
        "formats": FORMATS,
        "max_megapixels": max_megapixels,
        "oversampling": OVERSAMPLING,
        "most_stretch": MOST_STRETCH,
        **asdict(card.calibrator),
        "policy": asdict(card.policy),
    }
    update_settings(folder, settings)


def update_settings(folder: Path, changes: dict[str, Any]) -> None:
    """They also list each file's hash, by which a later export knows that nobody has changed the bundle."""
    file = folder / SETTINGS_FILE
    settings = (json.loads(file.read_bytes()) if file.exists() else {}) | changes
    settings.pop("sha256", None)
    settings = json.loads(to_json(settings, inf_nan_mode="strings"))
    file.write_text(
        json.dumps(settings | {"sha256": _hashes(folder, settings)}, indent=2, ensure_ascii=False),
        encoding="utf-8",
    )


def is_untouched_bundle(folder: Path) -> bool:
    try:
        settings = json.loads((folder / SETTINGS_FILE).read_bytes())
        return bool(settings.pop("sha256") == _hashes(folder, settings))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False


def files_in(folder: Path) -> list[str]:
    found = (file.relative_to(folder) for file in folder.rglob("*") if not file.is_dir() or file.is_symlink())
    return sorted(file.as_posix() for file in found if "__pycache__" not in file.parts)


def decisions(folder: Path, target: Target, paths: Sequence[str]) -> list[dict[str, Any]]:
    """The rows that the bundle's own script gives, in a process of its own."""
    if target.name == "tensorrt":
        _lines(folder / "build_engine.py", [])
    rows = [json.loads(line) for line in _lines(folder / "run.py", paths) if line.startswith("{")]
    (folder / "model.engine").unlink(missing_ok=True)  # it would run on this model of GPU only
    return rows


def simulated_decisions(folder: Path, paths: Sequence[str]) -> list[dict[str, Any]]:
    """The same for a bundle that holds an ONNX graph, with ONNX Runtime standing in for its target."""
    with tempfile.TemporaryDirectory() as temporary:
        copy = shutil.copytree(folder, Path(temporary, "bundle"))
        shutil.copy(SCRIPTS / "with_onnx.py", copy / "network.py")
        return decisions(copy, TARGETS["onnx"], paths)


def _lines(script: Path, paths: Sequence[str]) -> list[str]:
    with tempfile.TemporaryFile() as listed, tempfile.TemporaryFile() as errors:
        listed.write(b"".join(os.fsencode(path) + b"\n" for path in paths))
        listed.seek(0)
        command = [sys.executable, "-B", str(script)]
        with subprocess.Popen(
            command, stdin=listed, stdout=subprocess.PIPE, stderr=errors, encoding="utf-8"
        ) as process:
            lines = list(tracked(process.stdout or (), "Checking the export", len(paths)))
        if process.returncode:
            errors.seek(0)
            last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise FieldsightError(
                f"The export was not kept, since its {script.name} failed: {last} Export to onnx instead."
            )
    return lines


def _hashes(folder: Path, settings: dict[str, Any]) -> dict[str, str]:
    contents = (
        (name, json.dumps(settings).encode() if name == SETTINGS_FILE else (folder / name).read_bytes())
        for name in sorted({SETTINGS_FILE, *files_in(folder)})
    )
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents}
