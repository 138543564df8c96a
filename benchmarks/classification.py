"""fit, test and predict as whole commands, beside a timm fine-tune and Ultralytics.

Takes about half an hour.
"""

import os
import statistics
import tempfile
import time

from common import DATA, FIELDSIGHT, PEER_PYTHON, SETS, SHARED, header, row, run

import fieldsight

PHOTOS = DATA / "trashnet"


def median_seconds(*command: object) -> float:
    return statistics.median(run(*command).seconds for _ in range(5))


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    ours = {}
    header("set", "fit, s", "peak MB", "fit again, s", "test, s", "accuracy", "macro recall", "ECE")
    for name, (table, root, group) in SETS.items():
        fit = (
            FIELDSIGHT,
            "fit",
            table,
            "--root",
            root,
            "--project",
            name,
            *(("--group", group) if group else ()),
        )
        # An empty user cache, so that the time includes exporting the backbone.
        first, again = (run(*fit, FIELDSIGHT_CACHE=f"{name} cache") for _ in range(2))
        tested = run(FIELDSIGHT, "test", "--project", name, "--json")
        metrics = tested.json()["metrics"]
        ours[name] = (first.seconds, metrics["macro_recall"]["value"])
        figures = (
            "{value:.3f} ({low:.3f} to {high:.3f})".format(**metrics[key])
            for key in ("accuracy", "macro_recall", "ece")
        )
        row(
            name,
            f"{first.seconds:.1f}",
            f"{first.peak_mb:.0f}",
            f"{again.seconds:.1f}",
            f"{tested.seconds:.1f}",
            *figures,
        )

    predict = (FIELDSIGHT, "predict", "--project", "TrashNet")
    header("round", "command, images/s", "peak MB", "Python, images/s", "Ultralytics, images/s", "ratios")
    for number in (1, 2, 3):
        peer = run(PEER_PYTHON, SHARED / "peers" / "ultralytics_predict.py", PHOTOS).json()
        whole = run(*predict, PHOTOS, "-o", "decisions.csv")
        fieldsight.predict(PHOTOS / "glass" / "glass1.jpg", project="TrashNet")
        start = time.perf_counter()
        python = len(fieldsight.predict(PHOTOS, project="TrashNet")) / (time.perf_counter() - start)
        command, theirs = peer["images"] / whole.seconds, peer["images_per_second"]
        ratios = f"{command / theirs:.2f}, {python / theirs:.2f}"
        row(number, f"{command:.0f}", f"{whole.peak_mb:.0f}", f"{python:.0f}", f"{theirs:.0f}", ratios)

    header("what", "measured")
    row("start to first decision", f"{median_seconds(*predict, PHOTOS / 'glass' / 'glass1.jpg'):.2f} s")
    row("--help", f"{median_seconds(FIELDSIGHT, '--help'):.2f} s")
    row(
        "predict on ten times the files",
        f"{run(*predict, *[PHOTOS] * 10, '-o', 'decisions.csv').peak_mb:.0f} MB",
    )

    header(
        "set", "fine-tune, s", "its accuracy", "its macro recall", "times faster", "our macro recall less its"
    )
    for name, (table, root, _) in SETS.items():
        peer = run(PEER_PYTHON, SHARED / "peers" / "timm_finetune.py", table, root).json()
        seconds, recall = ours[name]
        figures = (f"{peer[key]:.3f}" for key in ("accuracy", "macro_recall"))
        row(
            name,
            f"{peer['seconds']:.0f}",
            *figures,
            f"{peer['seconds'] / seconds:.1f}",
            f"{recall - peer['macro_recall']:+.3f}",
        )
