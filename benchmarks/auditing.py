"""audit and split beside CleanVision and cleanlab: speed, edited copies, leaks and wrong labels.

Usage: auditing.py [NAME...], to run only some of the functions below.
"""

import csv
import os
import shutil
import sys
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
from common import DATA, FIELDSIGHT, PEER_PYTHON, header, row, run
from edited_copies import make_copies
from PIL import Image

import fieldsight

PEERS = (PEER_PYTHON, Path(__file__).absolute().with_name("auditing_peers.py"))


def speed() -> None:
    larger = Path("larger")
    for photo in (DATA / "trashnet").glob("*/*.jpg"):
        (larger / photo.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(photo) as image:
            enlarged = image.resize((image.width * 8 // 3, image.height * 8 // 3))
            enlarged.save(larger / photo.parent.name / photo.name, quality=90)
    first = run(FIELDSIGHT, "audit", DATA / "trashnet", FIELDSIGHT_CACHE="cache")
    print(f"With the backbone's first export, audit takes {first.seconds:.1f} s.")
    header("2,527 photos, whole command", "CleanVision, s", "audit --quick", "audit", "peak MB")
    for name, folder in (("384x288", DATA / "trashnet"), ("enlarged to 1024x768", larger)):
        peer = run(*PEERS, "cleanvision", folder)
        ours = [run(FIELDSIGHT, "audit", folder, *how, FIELDSIGHT_CACHE="cache") for how in (["--quick"], [])]
        times = (f"{done.seconds:.1f} s, {peer.seconds / done.seconds:.1f} times faster" for done in ours)
        row(name, f"{peer.seconds:.1f}", *times, f"{ours[1].peak_mb:.0f}")


def edited_copies() -> None:
    """Pairs among the originals are left out of precision: the public sets hold real duplicates."""
    header("edited copies of", "copies", "found", "precision", "CleanVision found", "its precision")
    for name in ("trashnet", "office", "commutators/images", "bottle/train"):
        photos = sorted((DATA / name).rglob("*.jpg"))
        photos = [photos[place] for place in np.random.default_rng(11).permutation(len(photos))[:600]]
        folder = Path(tempfile.mkdtemp(dir=".")).absolute()
        originals = [Path(shutil.copy(photo, folder / f"{place}.jpg")) for place, photo in enumerate(photos)]
        source = {
            copy.name: original.name
            for original, copy, _ in make_copies(originals[: len(photos) // 2], folder, 11)
        }
        ours = [found.paths for found in fieldsight.audit(folder, quick=True).duplicates]
        theirs = run(*PEERS, "cleanvision", folder, "exact_duplicates", "near_duplicates").json()
        figures = []
        for sets in (ours, theirs):
            pairs = {
                frozenset(Path(path).name for path in pair)
                for paths in sets
                for pair in combinations(paths, 2)
            }
            natural = {pair for pair in pairs if pair.isdisjoint(source)}
            claimed = [frozenset(source.get(file, file) for file in pair) for pair in pairs - natural]
            figures += [
                np.mean([frozenset(pair) in pairs for pair in source.items()]),
                np.mean([len(pair) == 1 or pair in natural for pair in claimed]),
            ]
        row(name, len(source), *(f"{figure:.3f}" for figure in figures))


def linked_tiles() -> None:
    tiles = list(csv.DictReader((DATA / "magnetic-tile.csv").read_text().splitlines()))
    tile_of = {}
    for number, place in enumerate(np.random.default_rng(0).permutation(len(tiles))):
        file = Path("tiles", tiles[place]["label"], f"{number}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        tile_of[str(shutil.copy(DATA / tiles[place]["path"], file))] = tiles[place]["tile"]
    leaks = []
    for seed in range(10):
        result = fieldsight.split("tiles", seed=seed)
        elsewhere = {tile_of[r["path"]] for r in result if r["split"] in ("train", "validation")}
        leaks.append(np.mean([tile_of[r["path"]] in elsewhere for r in result if r["split"] == "test"]))
    header("scrambled tiles", "measured")
    row("test images that share a tile, seeds 0 to 9", ", ".join(f"{leak:.1%}" for leak in leaks))
    row("largest group", f"{np.bincount(result.group).max() / len(result):.1%}")


def swapped_labels() -> None:
    header("5% of labels swapped in", "swaps", "share of that many top ranks that are swaps")
    for name in ("trashnet.csv", "office.csv"):
        rng, rows = np.random.default_rng(0), list(csv.DictReader((DATA / name).read_text().splitlines()))
        classes = sorted({r["label"] for r in rows})
        swapped = [rows[place] for place in rng.permutation(len(rows))[: len(rows) // 20]]
        for chosen in swapped:
            chosen["label"] = rng.choice([label for label in classes if label != chosen["label"]])
        Path(name).write_text("path,label\n" + "".join(f"{r['path']},{r['label']}\n" for r in rows))
        top = {issue.id for issue in fieldsight.audit(name, root=DATA).label_issues[: len(swapped)]}
        row(name, len(swapped), f"{np.mean([r['path'] in top for r in swapped]):.3f}")


def confirmed_errors() -> None:
    table = DATA / "predictions" / "cifar10-out-of-fold.csv"
    checked = csv.DictReader((DATA / "predictions" / "cifar10-checked-labels.csv").read_text().splitlines())
    wrong = [r["id"] for r in checked if r["label_wrong"] == "true"]
    orders = {f"cleanlab, {method}": order for method, order in run(*PEERS, "cleanlab", table).json().items()}
    orders["fieldsight"] = [issue.id for issue in fieldsight.audit(predictions=table).label_issues]
    header(f"{len(wrong)} confirmed errors in CIFAR-10", "mean rank", "median rank", "in the top 100")
    for name, order in orders.items():
        ranks = np.array([order.index(image) + 1 for image in wrong])
        row(name, f"{ranks.mean():.1f}", f"{np.median(ranks):.0f}", (ranks <= 100).sum())


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    for benchmark in (speed, edited_copies, linked_tiles, swapped_labels, confirmed_errors):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            benchmark()
