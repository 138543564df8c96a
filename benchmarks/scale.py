"""Every command as the images grow tenfold, and on 24-megapixel photos, under a memory cap. Linux only.

    python benchmarks/scale.py FOLDER [1000] [10000] [100000] [24mp]

The images are made once, and kept in FOLDER. The two small sets also run through Python and HTTP.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import cv2
import numpy as np
from common import DATA, FIELDSIGHT, header, row, run

import fieldsight

CAP = ("prlimit", f"--data={4 * 2**30}")
# In order, since each leaves what the next ones need. `fit` finds nothing cached.
STEPS = {
    "audit --quick": ("audit", ["images"], {"quick": True}),
    "fit": ("fit", ["images"], {}),
    "test": ("test", [], {}),
    "predict": ("predict", ["images"], {"output": "decisions.csv"}),
    "recalibrate": ("recalibrate", [], {"review": 0.1}),
    "compare": ("compare", ["m1", "m2"], {}),
    "split": ("split", [], {"output": "split.csv"}),
    "audit": ("audit", [], {}),
    "datasheet": ("datasheet", [], {}),
    "relabel": ("relabel", ["labels.csv"], {}),
    "add": ("add", ["more"], {}),
    "stress": ("stress", [], {"severity": 3}),
    "monitor": ("monitor", ["images"], {}),
    "export": ("export", [], {"output": "bundle"}),
    "profile": ("profile", [], {"runtime": "onnxruntime", "precision": "fp32"}),
    "promote": ("promote", ["m1"], {}),
    "status": ("status", [], {}),
    "search --time 30": ("search", [], {"time": 30, "latency": 100}),
}
ADDED = 12


def write_images(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Distinct pictures: a turned crop of one photo, blended with another of its class."""
    rng, classes = np.random.default_rng(0), sorted((DATA / "trashnet").iterdir())
    photos = [
        [cv2.resize(cv2.imread(str(file)), (200, 200)) for file in sorted(c.iterdir())] for c in classes
    ]
    grain = rng.integers(12, size=(size[1], size[0], 3), dtype=np.uint8) * (size[0] > 128)
    for number in range(count + ADDED):
        label, crops = number % len(classes), []
        for _ in range(2):
            turn = cv2.getRotationMatrix2D((100, 100), rng.uniform(0, 360), rng.uniform(1, 1.6))
            turn[:, 2] -= rng.uniform(26, 46, 2)
            crops.append(cv2.warpAffine(photos[label][rng.integers(len(photos[label]))], turn, (128, 128)))
        file = folder / ("images" if number < count else "more") / classes[label].name / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        blend = cv2.resize(cv2.addWeighted(crops[0], 0.5, crops[1], 0.5, 0), size)
        cv2.imwrite(str(file), cv2.add(blend, grain))
    (folder / "labels.csv").write_text("path,label\ncardboard/0.jpg,paper\n")


def start_afresh() -> None:
    for made in ("fieldsight-project", "detector"):
        shutil.rmtree(made, ignore_errors=True)


def through_the_command(name: str, arguments: list[str], options: dict[str, object]) -> str:
    flags = [part for key, value in options.items() for part in (f"--{key}", value) if part is not True]
    done = run(*CAP, FIELDSIGHT, name, *arguments, *flags)
    return f"{done.seconds:.1f} s, {done.peak_mb:.0f} MB"


def through_python(name: str, arguments: list[str], options: dict[str, object]) -> str:
    function, start = getattr(fieldsight, name), time.perf_counter()
    function(*arguments, **options)
    return f"{time.perf_counter() - start:.1f} s"


def through_http() -> str:
    command = [*CAP, FIELDSIGHT, "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        url, times = json.loads(server.stdout.readline())["url"], []
        for file in sorted(Path("images").glob("*/*"))[:200]:
            body, start = file.read_bytes(), time.perf_counter()
            urllib.request.urlopen(f"{url}/predict", body).read()
            times.append(1000 * (time.perf_counter() - start))
        peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        server.terminate()
    return (
        f"median {np.median(times):.1f} ms, p99 {np.quantile(times, 0.99):.1f} ms, {int(peak) / 1024:.0f} MB"
    )


if __name__ == "__main__":
    home = Path(sys.argv[1]).absolute()
    for name in sys.argv[2:] or ("1000", "10000", "100000", "24mp"):
        if not (home / name / "labels.csv").exists():
            write_images(home / name, *((120, (6000, 4000)) if name == "24mp" else (int(name), (128, 128))))
        os.chdir(home / name)
        for interface in (through_the_command, through_python)[: 1 + (name in ("1000", "24mp"))]:
            start_afresh()
            header(name, interface.__name__.replace("_", " "))
            for title, step in STEPS.items():
                row(title, interface(*step))
        row("fit, a detector", through_the_command("fit", ["images/glass"], {"project": "detector"}))
        if name in ("1000", "10000"):
            row("fit --time 120", through_the_command("fit", [], {"time": 120}))
        row("POST /predict", through_http())
