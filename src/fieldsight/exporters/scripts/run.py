"""Decide about images, as fieldsight would: python run.py IMAGE...

It prints one line of JSON for each image. With no arguments it reads paths from standard input.
"""

import json
import math
import os
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pillow_heif
from network import open_network  # type: ignore[import-not-found]
from PIL import ExifTags, Image, ImageOps

FOLDER = Path(__file__).parent
BUNDLE = json.loads((FOLDER / "bundle.json").read_bytes())
CLASSES, PREPROCESS, POLICY = BUNDLE["classes"], BUNDLE["preprocess"], BUNDLE["policy"]
WIDTH, HEIGHT, REGION = PREPROCESS["width"], PREPROCESS["height"], PREPROCESS["region"]

pillow_heif.register_heif_opener(thumbnails=False)


def decode(path: str) -> tuple[Any, tuple[int, int]]:
    """Upright pixels, which a JPEG gives reduced, and their full width and height."""
    with Image.open(path, formats=BUNDLE["formats"]) as file:
        if file.width * file.height > BUNDLE["max_megapixels"] * 1e6:
            raise ValueError("too large")
        is_deep_colour = file.mode == "RGB" and any("RGB;16" in str(tile.args) for tile in file.tile)
        turn = -1 if file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else 1
        size, least = file.size[::turn], [BUNDLE["oversampling"] * side for side in (WIDTH, HEIGHT)[::turn]]
        is_reduced = not REGION and file.draft(None, (least[0], least[1]))
        image = ImageOps.exif_transpose(file)
    if is_deep_colour and not image.has_transparency_data:  # Pillow keeps only 8 bits of these
        pixels: Any = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
        pixels = pixels.astype(np.float32)
    elif image.mode[0] in "IF":
        pixels = np.asarray_chkfinite(np.array(image, np.float32))
        pixels[pixels == image.info.get("transparency")] = 0
    else:
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        pixels = np.asarray(image.convert("RGB"))
    return pixels, (size[0], size[1]) if is_reduced else pixels.shape[1::-1]


def preprocess(pixels: Any, size: tuple[int, int]) -> Any:
    """The network's input: uint8 RGB, (HEIGHT, WIDTH, 3)."""
    if REGION:
        x, y, *size = REGION
        pixels = pixels[y : y + size[1], x : x + size[0]]
        if list(pixels.shape[1::-1]) != list(size):
            raise ValueError("the region does not fit the image")
    wanted = np.array([WIDTH, HEIGHT])
    if PREPROCESS["keep_aspect"]:
        scale = BUNDLE["most_stretch"] * (wanted / size).min()
        wanted = np.minimum(wanted, np.ceil(scale * np.array(size))).astype(int)
    shrunk = np.minimum(wanted, pixels.shape[1::-1])
    is_mild = (pixels.shape[1::-1] < 2 * shrunk).all()
    pixels = cv2.resize(
        pixels, shrunk.tolist(), interpolation=cv2.INTER_LINEAR if is_mild else cv2.INTER_AREA
    )
    pixels = cv2.resize(pixels, wanted.tolist())
    if pixels.dtype != np.uint8:
        low, high = PREPROCESS["value_range"]
        pixels = np.rint(np.clip((pixels - low) * (255 / (high - low)), 0, 255)).astype(np.uint8)
    pixels = np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels
    return np.pad(pixels, ((0, HEIGHT - wanted[1]), (0, WIDTH - wanted[0]), (0, 0)), "symmetric")


def decide(outputs: dict[str, Any]) -> dict[str, Any]:
    """From the network's outputs for one image. A classifier gives `logits`, and a detector a `score`."""
    score = float(outputs["score"]) if "score" in outputs else None
    if not np.isfinite(outputs["logits"] if score is None else score).all():
        return {"predicted": None, "confidence": None, "action": "review", "reason": "uncertain"}
    probabilities = None
    if score is None or BUNDLE["curve"]:
        logits = (
            outputs["logits"].astype(float) / BUNDLE["temperature"]
            if score is None
            else np.array([0, np.polyval(BUNDLE["curve"], score)])
        )
        probabilities = np.exp(logits - np.logaddexp.reduce(logits))
    choice = choose(probabilities, score)
    confidence = None if probabilities is None else float(probabilities[choice])
    low, high = POLICY["near"] or (0, 0)
    reason = ""
    if not outputs["novelty"] <= (
        math.inf if POLICY["unfamiliar_above"] is None else POLICY["unfamiliar_above"]
    ):
        reason = "unfamiliar"
    elif (confidence is not None and confidence < POLICY["uncertain_below"]) or (
        score is not None and low < score < high
    ):
        reason = "uncertain"
    row = {
        "predicted": CLASSES[choice],
        "confidence": confidence,
        "action": "review" if reason else "auto",
        "reason": reason,
    }
    if probabilities is not None:
        row |= {f"prob.{name}": float(share) for name, share in zip(CLASSES, probabilities, strict=True)}
    return row if score is None else row | {"score": score}


def choose(probabilities: Any, score: float | None) -> int:
    """The first rule that claims the image decides. Otherwise its best class does."""
    if probabilities is None:
        merit = np.zeros(len(CLASSES))
    elif POLICY["costs"]:
        costs = 1 - np.eye(len(CLASSES))
        for truth, choice, cost in POLICY["costs"]:
            costs[truth, choice] = cost
        merit = -probabilities @ costs
    else:
        merit = probabilities * np.array(POLICY["weights"] or 1)
    for rule in filter(None, [*POLICY["rules"], POLICY["otherwise"]]):
        claimed = (np.arange(len(CLASSES)) == rule["label"]) != rule["against"]
        evidence = probabilities[claimed].sum() if score is None else score if claimed[1] else -score
        if evidence >= float(rule["threshold"]):
            return int(np.where(claimed, merit, -np.inf).argmax())
    return int(merit.argmax())


def main(paths: Any) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    network = open_network(FOLDER, min(cores, 4))
    for path in paths:
        try:
            image = preprocess(*decode(path))
        except Exception as error:  # codecs raise many kinds, and every image must get its row
            print(f"{path!a}: {error}", file=sys.stderr)
            row = {"predicted": None, "confidence": None, "action": "review", "reason": "unreadable"}
        else:
            row = decide({name: values[0] for name, values in network(image[None]).items()})
        print(json.dumps({"path": path, **row, "model": BUNDLE["model"]}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or (os.fsdecode(line.rstrip(b"\r\n")) for line in sys.stdin.buffer))
