"""`fit --time 600`, judged on the test rows. Usage: training.py [SET...]. SEEDS=0,1,2 picks the seeds."""

import os
import sys
import tempfile

from common import FIELDSIGHT, NORMAL, SETS, header, row, run

header("set", "seed", "seconds", "peak MB", "ms an image", "accuracy", "macro recall", "steps kept")
for name in sys.argv[1:] or SETS:
    table, root, group = SETS[name]
    options = [
        "--root",
        root,
        *(("--group", group) if group else ()),
        *(("--normal", NORMAL[name]) if name in NORMAL else ()),
    ]
    for seed in os.environ.get("SEEDS", "0,1,2").split(","):
        with tempfile.TemporaryDirectory() as project:
            fitted = run(
                FIELDSIGHT,
                "fit",
                table,
                *options,
                "--time",
                600,
                "--seed",
                seed,
                "--project",
                project,
                "--json",
            )
            metrics = run(FIELDSIGHT, "test", "--project", project, "--json").json()["metrics"]
        result = fitted.json()
        figures = (
            "{value:.3f} ({low:.3f} to {high:.3f})".format(**metrics[figure])
            for figure in ("accuracy", "macro_recall")
        )
        kept = "; ".join(f"{rung['step']} {rung['loss']:.3f}" for rung in result["ladder"] if rung["kept"])
        row(
            name, seed, f"{fitted.seconds:.0f}", f"{fitted.peak_mb:.0f}", result["latency_ms"], *figures, kept
        )
