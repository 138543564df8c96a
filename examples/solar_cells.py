"""Lay out the demo: a table of labelled solar cells, and a folder of others to predict.

The images are the ELPV set by Buerhop-Lutz, Deitsch and others (CC BY-NC-SA 4.0), from the
elpv-dataset package. Usage: solar_cells.py FOLDER
"""

import csv
import shutil
import sys
from pathlib import Path

import elpv_dataset

# The set lists its cells module by module. These sizes are inferred from that order.
MODULE_SIZES = [60] * 19 + [54] + [60] * 10 + [50] + [60] * 5 + [72] + [60] * 3 + [48] + [60] * 3
KEPT_BACK = MODULE_SIZES[-1]

data, folder = Path(elpv_dataset.__file__).parent / "data", Path(sys.argv[1])
cells = [line.split() for line in (data / "labels.csv").read_text().splitlines()]
modules = [module for module, size in enumerate(MODULE_SIZES) for _ in range(size)]
shutil.copytree(data / "images", folder / "images")
(folder / "new").mkdir()
for path, _, _ in cells[-KEPT_BACK:]:
    shutil.move(folder / path, folder / "new")
with (folder / "cells.csv").open("w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["path", "label", "type", "module"])
    for number, (path, defect_probability, kind) in enumerate(cells[:-KEPT_BACK]):
        label = "defective" if float(defect_probability) > 0.5 else "functional"
        table.writerow([path, label, kind, modules[number]])
