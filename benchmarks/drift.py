"""How often `monitor` raises a false alarm on real images, and how often it finds a real change.

Each set's model is fitted on a part of it. Every trial draws a new reference and a new window from the rest,
by whole groups, which then follow each other as they would on a line.

    python benchmarks/drift.py WORK_FOLDER [SET...]
"""

import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import polars as pl
from common import DATA, SETS, header, row
from threadpoolctl import threadpool_limits

import fieldsight
from fieldsight.drift.observations import observe, with_decisions
from fieldsight.drift.reference import Reference
from fieldsight.drift.streams import Stream
from fieldsight.drift.watching import WINDOWS, budget_of_look, watch
from fieldsight.images.decode import decode
from fieldsight.images.preprocess import to_rgb

TRIALS, STREAMS, LOOK_EVERY = 100, 20, 100
FITTED, REFERENCE, CHANGED = 250, 200, 400  # images
ALL_SETS = {**SETS, "Office": (DATA / "office.csv", DATA, None)}
CHANGES = {
    "blur": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1.5),
    "cast": lambda pixels: np.clip(pixels * np.float32([1.1, 1, 0.9]), 0, 255).astype(np.uint8),
}


def observed(model, images):
    return np.concatenate([with_decisions(observe(b), model.decide(b)) for b in model.run(images)])


def in_random_groups(groups, rng):
    return np.argsort(rng.permutation(groups.max() + 1)[groups], kind="stable")


def whole_groups(ordered, count):
    """How many of these rows it takes to have `count` and end with a whole group."""
    return int(np.flatnonzero(ordered == ordered[count - 1]).max()) + 1


def prepared(name, work):
    """Observations of the images that the model has not seen, as they are and changed."""
    file = work / f"{name}.npz"
    if file.exists():
        return dict(np.load(file))
    source, root, group = ALL_SETS[name]
    table = pl.read_csv(source, infer_schema=False).with_columns(path=f"{root}/" + pl.col("path"))
    others = {}
    if name == "Office":
        others = {camera: table.filter(camera=camera)["path"] for camera in ("webcam", "dslr")}
        table = table.filter(camera="amazon")
    groups = np.unique(table[group].to_numpy(), return_inverse=True)[1] if group else np.arange(len(table))
    order = in_random_groups(groups, np.random.default_rng(0))
    cut = whole_groups(groups[order], FITTED)
    table[order[:cut]].select("path", "label", *[group] * bool(group)).write_csv(work / f"{name}.csv")
    model = fieldsight.load(fieldsight.fit(work / f"{name}.csv", project=work / name, group=group).folder)
    paths = table["path"][order[cut:]]
    found = {
        "groups": groups[order[cut:]],
        "classes": np.array(model.classes),
        "clean": observed(model, paths),
    }
    for change, apply in CHANGES.items():
        found[change] = observed(model, (apply(to_rgb(decode(path).pixels)) for path in paths[:CHANGED]))
    found |= {camera: observed(model, images) for camera, images in others.items()}
    np.savez(file, **found)
    return found


def draw(found, rng):
    """A reference, and the rows of the other groups."""
    groups = found["groups"]
    order = in_random_groups(groups, rng)
    # Where groups are large, a validation split still has seven or so.
    cut = whole_groups(groups[order], max(REFERENCE, 7 * len(groups) // len(set(groups))))
    return Reference(found["clean"][order[:cut]], groups[order[:cut]], np.full(cut, "")), order[cut:]


def alarms(found, reference, window, **options):
    count = len(window)
    stream = Stream(np.arange(count), np.zeros(count), np.full(count, "", object), window)
    return any(seen.signal.drift for seen in watch(reference, stream, found["classes"], **options))


def false_alarm(found, size, repeats, rng):
    """One look, which spends the whole rate, as `monitor PATH` does."""
    reference, rest = draw(found, rng)
    rows = np.repeat(rest, repeats)[:size]
    return alarms(found, reference, found["clean"][rows], windows=[size])


def ever_alarms(found, rng):
    reference, rest = draw(found, rng)
    return any(
        alarms(found, reference, found["clean"][rest[:count]], budget=budget_of_look(count))
        for count in range(WINDOWS[0], len(rest), LOOK_EVERY)
    )


def finds(found, change, decisions, rng):
    """100 changed images: on their own, or as the last of this many logged decisions."""
    reference, rest = draw(found, rng)
    changed = rest[rest < CHANGED] if change in CHANGES else rng.permutation(len(found[change]))
    window = found[change][changed[:100]]
    if decisions is None:
        return alarms(found, reference, window, windows=[100])
    logged = np.concatenate([found["clean"][rest[~np.isin(rest, changed[:100])][:900]], window])
    return alarms(found, reference, logged, budget=budget_of_look(decisions))


def rate(trial, trials=TRIALS):
    rng = np.random.default_rng(1)
    return f"{np.mean([trial(rng) for _ in range(trials)]):.1%}"


def main(work, names):
    work.mkdir(parents=True, exist_ok=True)
    sets = {name: prepared(name, work) for name in names}
    threadpool_limits(1)
    header(
        "false alarms",
        "largest window",
        *map(str, WINDOWS),
        "300, each frame 10 times",
        "300 of one frame",
        "any of many looks",
    )
    for name, found in sets.items():
        cells = [rate(partial(false_alarm, found, size, 1)) for size in WINDOWS]
        repeated = [rate(partial(false_alarm, found, 300, times)) for times in (10, 300)]
        ever = rate(partial(ever_alarms, found), STREAMS)
        row(name, min(WINDOWS[-1], len(draw(found, np.random.default_rng(1))[1])), *cells, *repeated, ever)
    header("found in 100 images", "change", "on their own", "ending a log of 1,000", "of a million")
    for name, found in sets.items():
        for change in [key for key in found if key not in ("groups", "classes", "clean")]:
            logged = [rate(partial(finds, found, change, length)) for length in (1000, 10**6)]
            row(name, change, rate(partial(finds, found, change, None)), *logged)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(ALL_SETS))
