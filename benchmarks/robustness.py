"""`stress`, `fit --robust` and held-out cameras: robustness.py FOLDER [stress|robust|cameras]...

Projects are kept in FOLDER, so that each part, and unfamiliar.py, can use the others' models.
"""

import sys
from pathlib import Path

import numpy as np
from common import DATA, FIELDSIGHT, header, row, run

import fieldsight
from fieldsight.images.corruptions import TRAINED, UNSEEN
from fieldsight.images.preprocess import Preprocess
from fieldsight.project.models import model_folder
from fieldsight.project.project import Project
from fieldsight.stats.components import renumbered
from fieldsight.stats.estimates import Estimate, difference
from fieldsight.stats.resampling import Resampler
from fieldsight.stats.shares import share

DRAWS = 4  # corruptions of each family for each test image
HOME, PARTS = Path(sys.argv[1]), sys.argv[2:] or ("stress", "robust", "cameras")


def fitted(name, table, *options):
    if not (HOME / name).exists():
        done = run(FIELDSIGHT, "fit", DATA / table, "--project", HOME / name, *options, "--json")
        print(f"fit {name}: {done.seconds:.0f} s, {done.peak_mb:.0f} MB, {done.json()['latency_ms']} ms")
        print(*(found["message"] for found in done.json()["findings"] if "robust" in found["kind"]), sep="\n")
    return HOME / name


def stress():
    project = fitted("TrashNet", "trashnet.csv")
    done = run(FIELDSIGHT, "stress", "--project", project, "--json")
    result = done.json()
    header("images", "conditions", "seconds", "peak MB")
    row(result["images"], len(result["corruptions"]), f"{done.seconds:.1f}", f"{done.peak_mb:.0f}")
    print(*result["verdict"], sep="\n")


def robust():
    projects = fitted("TrashNet", "trashnet.csv"), fitted("TrashNet-robust", "trashnet.csv", "--robust")
    models = [fieldsight.load(model_folder(project, None)) for project in projects]
    test = Project(projects[0]).dataset().part("test")
    photos = list(map(Preprocess(224, 224), test["path"]))
    header("test images", "error", "with --robust", "change", "sent to a person", "wrong and automatic")
    for family, names in (("clean", ()), ("trained", TRAINED), ("never trained", UNSEEN)):
        images, rows = test["path"], np.arange(len(test))
        if names:
            # The corruptions and severities take turns.
            rows = rows.repeat(DRAWS)
            images = [
                fieldsight.corrupt(photos[at], names[turn % len(names)], 1 + turn % 5, turn)
                for turn, at in enumerate(rows)
            ]
        decisions = [model.predict(images) for model in models]
        wrong = [np.array(found.predicted) != np.array(test["label"])[rows] for found in decisions]
        auto = [np.array(found.action) == "auto" for found in decisions]
        resampler = Resampler(renumbered(test.groups)[rows], 1000, 0)
        before, after = (share(resampler, errors) for errors in wrong)
        row(
            family,
            *(f"{errors.mean():.3f}" for errors in wrong),
            difference(before, after),
            " / ".join(f"{1 - taken.mean():.3f}" for taken in auto),
            " / ".join(f"{np.mean(errors & taken):.3f}" for errors, taken in zip(wrong, auto, strict=True)),
        )


def cameras():
    done = run(
        FIELDSIGHT, "stress", "--project", fitted("Office", "office.csv"), "--hold-out", "camera", "--json"
    )
    header("camera", "images", "macro recall", "mixed", "drop", "sent to a person", "wrong and automatic")
    for found in done.json()["held_out"]:
        recalls = (Estimate(**found[part]["macro_recall"]) for part in ("metrics", "mixed", "drop"))
        rates = (f"{found['metrics'][name]['value']:.3f}" for name in ("review_rate", "wrong_auto_rate"))
        row(found["value"], found["images"], *recalls, *rates)
    print(f"{done.seconds:.1f} s, {done.peak_mb:.0f} MB")


for part in PARTS:
    {"stress": stress, "robust": robust, "cameras": cameras}[part]()
