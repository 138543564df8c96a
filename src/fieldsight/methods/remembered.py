"""What a PatchCore model keeps beside its graph: to be extended, and to say where a good patch came from."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldsight.arrays import Floats
from fieldsight.methods.coreset import Patches
from fieldsight.methods.patches import SHRINKS
from fieldsight.runtime.folder import parsing, read_stored

BANK_FILE = "bank.npz"


@dataclass(frozen=True)
class Remembered:
    hashes: list[str]  # of the good training images, which `Patches.image` counts
    suspects: list[str]
    shaping: list[str]  # the images that the axes came from
    axes: tuple[Floats, ...]  # of each view
    rows: tuple[Patches, ...]

    def packed(self) -> bytes:
        buffer = io.BytesIO()
        views = [
            part
            for axes, rows in zip(self.axes, self.rows, strict=True)
            for part in (axes, rows.points.astype(np.float16), rows.image, rows.cell)
        ]
        np.savez(
            buffer, *(np.array(listed, "S") for listed in (self.hashes, self.suspects, self.shaping)), *views
        )
        return buffer.getvalue()


def read_remembered(model: Path) -> Remembered | None:
    file = model / BANK_FILE
    with parsing(file):
        return unpacked(read_stored(file)) if file.exists() else None


def unpacked(content: bytes) -> Remembered:
    hashes, suspects, shaping, *parts = np.load(io.BytesIO(content)).values()
    views = [parts[4 * view : 4 * view + 4] for view in range(len(SHRINKS))]
    rows = tuple(Patches(points.astype(np.float32), image, cell) for _, points, image, cell in views)
    return Remembered(
        hashes.astype(str).tolist(),
        suspects.astype(str).tolist(),
        shaping.astype(str).tolist(),
        tuple(view[0] for view in views),
        rows,
    )
