"""What Ray costs on one machine, and what an image costs the process that drives the cluster."""

import os
import tempfile
import time

from common import DATA, FIELDSIGHT, header, row, run

import fieldsight
from fieldsight.cluster import spreading

PHOTOS = DATA / "trashnet"


@spreading
def driver_costs(ray: str) -> None:
    fieldsight.predict(PHOTOS / "glass", ray=ray)  # starts the workers
    for name, work in {
        "predict": lambda: len(fieldsight.predict(PHOTOS, output="decisions.csv", ray=ray)),
        "audit --quick": lambda: fieldsight.audit(PHOTOS, quick=True, project="none", ray=ray).images,
    }.items():
        wall, own = time.perf_counter(), time.process_time()
        images = work() / 1000
        row(
            name,
            *(
                f"{seconds / images:.2f}"
                for seconds in (time.perf_counter() - wall, time.process_time() - own)
            ),
        )


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    header("2,527 photos, whole command", "threads, s", "--ray local, s")
    for name, arguments in (
        ("fit", [PHOTOS]),
        ("predict", [PHOTOS, "-o", "decisions.csv"]),
        ("stress", ["--severity", 3]),
    ):
        here = run(FIELDSIGHT, name, *arguments)
        there = run(FIELDSIGHT, name, *arguments, "--project", "spread", "--ray", "local")
        row(name, f"{here.seconds:.1f}", f"{there.seconds:.1f}")
    header("on a running cluster", "ms an image", "of the driver's processor")
    driver_costs(ray="local")
