"""What each remedy, pasted defects and a teacher do for the fine-tuned network alone, on a hold-out inside
train.

Usage: remedies.py [SET...]. Every run takes the same steps, so the figures do not depend on the hardware.
It takes minutes on a GPU, and hours without one. SEEDS=0,1,2 picks the seeds.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import NORMAL, SETS, header, row

from fieldsight.dataset.dataset import TRAIN
from fieldsight.dataset.grouping import Grouping
from fieldsight.dataset.reading import Source
from fieldsight.methods.blend import Yardstick
from fieldsight.methods.frozen import LARGER
from fieldsight.methods.job import Job
from fieldsight.methods.ladder import hold_out
from fieldsight.methods.teacher import Lessons
from fieldsight.methods.tuning import examples_for, taught
from fieldsight.project.intake import take_in
from fieldsight.project.records import Settings
from fieldsight.training import loop

TEACHER = "vit_small_patch14_dinov2.lvd142m"
PASSES = 12_000
HEAD, TAIL, _ = loop.STAGES


def compare(name: str, seed: int, scratch: Path) -> None:
    table, root, group = SETS[name]
    intake = take_in(None, Source(str(table), str(root)), Settings(Grouping((group,) if group else ())), seed)
    job = Job(intake.images.keep(intake.state.dataset.is_in(TRAIN)), scratch, 120, seed)
    labels = job.train.dataset.labels()
    held_out = hold_out(job, np.ones(len(labels.codes), bool))
    normal = labels.names.index(NORMAL[name]) if name in NORMAL else None
    base = examples_for(
        job, job.preprocess(LARGER.size, LARGER.size), held_out, normal, "oversample", 4, paste=False
    )
    variants = {remedy: replace(base, remedy=remedy) for remedy in ("none", "weights", "oversample", "focal")}
    if base.has_masks:
        variants |= {
            "oversample, no masks": replace(base, masks=[None] * len(base.masks)),
            "oversample, pasted": replace(base, paste=True),
        }
    variants["oversample, distilled"] = taught(base, job, Lessons(TEACHER), np.inf)
    yardstick = Yardstick(labels.codes[held_out], np.bincount(labels.codes) / len(labels.codes))
    loop.STAGES = (replace(HEAD, epochs=1), replace(TAIL, epochs=round(PASSES / len(base.fitted)), looks=1))
    loop.TRIAL_FROM_SECONDS = np.inf
    for variant, examples in variants.items():
        logits = loop.Training(LARGER.name, examples).run(time.monotonic() + 1e6, lambda _: 0)[-1].logits
        logits = yardstick.alone(logits)(logits, logits)
        right = (logits - np.log(yardstick.shares)).argmax(axis=1) == yardstick.labels
        recall = np.average(right, weights=1 / np.bincount(yardstick.labels)[yardstick.labels])
        row(name, seed, variant, f"{recall:.3f}", f"{yardstick.loss(logits):.3f}")


header("set", "seed", "training", "macro recall", "balanced log loss")
for chosen in sys.argv[1:] or SETS:
    for number in os.environ.get("SEEDS", "0,1,2").split(","):
        with tempfile.TemporaryDirectory() as directory:
            compare(chosen, int(number), Path(directory))
