"""Pictures that no model was trained for: failed frames, and drawings.

ICONS names a folder of Iconify sets, as `npm install @iconify-json/noto` and the like leave in
`node_modules/@iconify-json`. People drew those; pencil and cartoon drawings are filtered photos.
"""

import json
import os
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

SIDE = 224
ICON_SETS = ("noto", "openmoji", "twemoji", "fluent-emoji-flat", "mdi", "streamline-freehand-color")
ICON_NAMES = {
    "backpack": r"backpack|bag-personal(-outline)?",
    "bike": r"bicycle(-basket)?|bike",
    "calculator": r"(accounting-)?calculator(-variant)?(-outline)?",
    "headphones": r"headphones?",
    "keyboard": r"keyboard(-outline|-variant|-wireless)?",
    "laptop_computer": r"laptop",
    "monitor": r"desktop-computer|monitor|television",
    "mouse": r"computer-mouse|mouse-(variant|outline)",
    "mug": r"hot-beverage|beer-mug|coffee(-outline)?",
    "projector": r"(film-)?projector",
}


def failed_frames(photos):
    """Black, white and grey frames; a capped lens's noise; a hand or cloth that lets a glow through."""
    rng = np.random.default_rng(0)
    frames = [np.full((SIDE, SIDE, 3), level) for level in (0, 16, 64, 128, 192, 255)]
    for place, photo in enumerate(photos):
        grain = rng.normal(0, rng.uniform(0.5, 6), (SIDE, SIDE, 1))
        glow = cv2.GaussianBlur(cv2.resize(photo, (SIDE, SIDE)), (0, 0), 40) * rng.uniform(0.05, 0.6)
        frames.append(grain + (np.full(3, rng.uniform(2, 30)), glow, glow * (1.4, 0.4, 0.3))[place % 3])
    return [np.clip(frame, 0, 255).astype(np.uint8) for frame in frames]


def pencil(photo):
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    return np.dstack([cv2.divide(grey, cv2.GaussianBlur(grey, (0, 0), 4), scale=256)] * 3)


def outline(photo):
    edges = cv2.Canny(cv2.GaussianBlur(photo, (0, 0), 1.2), 30, 90)
    return np.dstack([~cv2.dilate(edges, np.ones((2, 2)))] * 3)


def cartoon(photo):
    return np.minimum(cv2.medianBlur(photo, 7) // 64 * 64 + 48, outline(photo))


def icons():
    """Office's ten objects: their labels, and their pictures."""
    found = []
    for name in ICON_SETS:
        family = json.loads(Path(os.environ["ICONS"], name, "icons.json").read_text())
        for label, pattern in ICON_NAMES.items():
            for title, icon in family["icons"].items():
                if re.fullmatch(pattern, title):
                    box = " ".join(str(icon.get(side, family.get(side, 16))) for side in ("width", "height"))
                    found.append((label, f'<svg viewBox="0 0 {box}">{icon["body"]}</svg>'))
    style = "<style>body{margin:0}svg{display:block;width:200px;height:200px;padding:12px}</style>"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": SIDE, "height": SIDE})
        page.set_content(style + "".join(svg for _, svg in found))
        strip = cv2.imdecode(np.frombuffer(page.screenshot(full_page=True), np.uint8), cv2.IMREAD_COLOR_RGB)
    return [label for label, _ in found], np.split(strip, len(found))
