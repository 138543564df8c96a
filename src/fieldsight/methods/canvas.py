"""The backbone and the input size that a detector can afford."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fieldsight.arrays import Ints
from fieldsight.findings import Finding
from fieldsight.methods.bank import Bank
from fieldsight.methods.coreset import Patches
from fieldsight.methods.detector_graph import Scale, detector_graph
from fieldsight.methods.job import Job
from fieldsight.methods.patches import (
    DIMENSIONS,
    SCALE_WEIGHTS,
    SHRINKS,
    SIDE_STEP,
    PatchNetwork,
    block_graph,
)
from fieldsight.nets.catalogue import DEFAULT_BACKBONE
from fieldsight.progress import announce
from fieldsight.runtime.session import Session

BACKBONE = "mobilenetv3_large_100.ra_in1k"  # four points of AUROC above MobileNetV4-Small on training rows
PIXELS, BANK_ROWS = 384**2, 6144  # the most that fit 33 ms on two cores
MOST_PIXELS = 2048**2
LIGHT_BELOW = 256**2  # under this many pixels, a lighter backbone and bank are the better saving
MOST_ENLARGED = 2.0
MARGIN = 0.8  # of the budget; the rest is for resizing, deciding and a busy machine
COARSE_FROM = 4.0


@dataclass(frozen=True)
class Canvas:
    backbone: str
    width: int
    height: int
    bank_rows: int = BANK_ROWS  # of the sharp view

    def network(self) -> PatchNetwork:
        return PatchNetwork(block_graph(self.backbone), self.width, self.height)

    def rows(self, shrink: int) -> int:
        return self.bank_rows // shrink


def choose_canvas(job: Job, sizes: Ints) -> Canvas:
    """The images' usual shape: at a fixed area, or with --latency at the largest that is measured to fit."""
    width, height = job.region[2:] if job.region else np.median(sizes, axis=0)
    useful = min(max(width * height, min(PIXELS, MOST_ENLARGED**2 * width * height)), MOST_PIXELS)

    def at(pixels: float, backbone: str, rows: int) -> Canvas:
        cells = max(min(pixels, useful) / SIDE_STEP**2, 1)
        short = max(1, round(math.sqrt(cells * min(width, height) / max(width, height))))
        sides = SIDE_STEP * short, SIDE_STEP * max(short, int(cells / short + 0.25))
        across, down = sides if width < height else sides[::-1]
        return Canvas(job.backbone or backbone, across, down, rows)

    canvas = at(PIXELS, BACKBONE, BANK_ROWS)
    if job.latency is None:
        return canvas
    announce("Measuring what fits the latency budget")
    for backbone, rows, least in (
        (BACKBONE, BANK_ROWS, min(LIGHT_BELOW, useful / 2)),
        (DEFAULT_BACKBONE, BANK_ROWS // 4, 0),
    ):
        canvas = at(PIXELS, backbone, rows)
        pixels = min(canvas.width * canvas.height * MARGIN * job.latency / _latency(canvas), useful)
        while pixels >= least:
            canvas = at(pixels, backbone, rows)
            share = MARGIN * job.latency / _latency(canvas)
            if share >= 1 or canvas.width * canvas.height == SIDE_STEP**2:
                return canvas
            pixels *= min(share, 0.85)
    return canvas


def coarseness_findings(canvas: Canvas, job: Job, sizes: Ints) -> list[Finding]:
    width, height = job.region[2:] if job.region else np.median(sizes, axis=0)
    shrink = math.sqrt(width * height / (canvas.width * canvas.height))
    if shrink < COARSE_FROM:
        return []
    message = (
        f"To fit {job.budget_ms:g} ms, images are shrunk {shrink:.1f} times, so a faint defect under about "
        f"{shrink / 2:.0f} pixels wide may be lost. --latency {4 * job.budget_ms:g} halves that, and --roi "
        "spends the pixels on one region."
    )
    return [Finding("shrunk", message)]


def _latency(canvas: Canvas) -> float:
    """Of a graph with the right shapes and arbitrary contents."""
    rng, network = np.random.default_rng(0), canvas.network()
    blank = np.zeros((canvas.height, canvas.width, 3), np.uint8)
    small = replace(network, width=SIDE_STEP, height=SIDE_STEP).session(
        [f"1/{scale}" for scale in SCALE_WEIGHTS]
    )
    channels = sum(maps.shape[1] for maps in small.run(blank[None, :SIDE_STEP, :SIDE_STEP]))
    axes = rng.random((channels + 1, DIMENSIONS), np.float32) / channels
    banks = [
        Bank(
            Patches.of(0, rng.random((canvas.rows(shrink), DIMENSIONS), np.float32)),
            np.zeros(canvas.rows(shrink)),
        )
        for shrink in SHRINKS
    ]
    graph = detector_graph(
        replace(network, axes=(axes,) * len(SHRINKS)), banks, Scale.of(np.zeros((1, len(SHRINKS)))), axes[:1]
    )
    return Session(graph, ["score"]).latency(blank)
