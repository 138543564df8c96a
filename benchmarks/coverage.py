"""How often the 95% intervals hold the truth, in simulated worlds."""

import sys

from common import REPOSITORY, header, row

sys.path.append(str(REPOSITORY / "tests"))
from simulation import World

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
WORLDS = {
    "2 classes, 60 images": World(60, (0.5, 0.5)),
    "60 groups of 6, alike": World(60, (0.5, 0.5), 6, 0.7),
    "60 groups of 6, unalike": World(60, (0.5, 0.5), 6, 0),
    "10% defects, 300 images": World(300, (0.9, 0.1), overconfidence=1.5),
    "strong model, 300 groups of 4": World(300, (0.9, 0.1), 4, 0.7, separation=2.5),
    "3 classes, 100 groups of 5": World(100, (0.4, 0.3, 0.3), 5, 0.5),
    "small: 20 groups of 6": World(20, (0.5, 0.5), 6, 0.7),
    "small: 5 groups per defect": World(50, (0.7, 0.1, 0.1, 0.1), 5, 0.8),
    "small: 3 groups per defect": World(60, (0.7, *[0.05] * 6), 3, 0.5),
}

coverage = {name: world.coverage(RUNS, seed=1) for name, world in WORLDS.items()}
header("coverage, %", *WORLDS)
for metric in next(iter(coverage.values())):
    row(metric, *(f"{100 * found[metric]:.1f}" for found in coverage.values()))
