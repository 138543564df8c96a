"""CleanVision and cleanlab, for auditing.py to run in the peers' environment."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
from cleanvision import Imagelab


def cleanvision(folder: str, *only: str) -> list[list[str]]:
    lab = Imagelab(data_path=folder, verbose=False)
    lab.find_issues({name: {} for name in only} or None, verbose=False)
    return [*lab.info["exact_duplicates"]["sets"], *lab.info["near_duplicates"]["sets"]]


def cleanlab(table: str) -> dict[str, list[str]]:
    from cleanlab.rank import get_label_quality_scores  # here, so that it adds nothing to CleanVision's time

    rows = list(csv.DictReader(Path(table).read_text().splitlines()))
    classes = [name[5:] for name in rows[0] if name.startswith("prob.")]
    labels = np.array([classes.index(row["label"]) for row in rows])
    probabilities = np.array([[float(row[f"prob.{name}"]) for name in classes] for row in rows])
    return {
        method: [
            rows[row]["id"]
            for row in np.argsort(
                get_label_quality_scores(labels, probabilities, method=method), kind="stable"
            )
        ]
        for method in ("self_confidence", "normalized_margin")
    }


if __name__ == "__main__":
    print(json.dumps({"cleanvision": cleanvision, "cleanlab": cleanlab}[sys.argv[1]](*sys.argv[2:])))
