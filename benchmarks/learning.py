"""The whole loop on Office: a model of shop photos meets a webcam, and learns from the reviews.

The reviews are the data's own labels, entered as a reviewer's.
"""

import json
import tempfile
from pathlib import Path

import polars as pl
from common import DATA, FIELDSIGHT, header, row, run

from fieldsight.project.reviews import Reviews
from fieldsight.report.wording import percent
from fieldsight.stats.estimates import Estimate


def main(work):
    project, table = work / "project", work / "amazon.csv"
    pl.read_csv(DATA / "office.csv").filter(camera="amazon").write_csv(table)
    run(FIELDSIGHT, "fit", table, "--root", DATA, "--project", project)
    header("command", "seconds", "MB")

    def timed(*arguments):
        done = run(FIELDSIGHT, *arguments, "--project", project, "--json")
        row(" ".join(Path(word).name for word in arguments), f"{done.seconds:.1f}", f"{done.peak_mb:.0f}")
        return json.loads(done.output)

    webcam = DATA / "office" / "webcam"
    timed("predict", webcam)
    decisions = timed("predict", webcam, "--log", "--sample", "0.4", "--metadata", "camera=webcam")
    reviews = Reviews(project)
    while case := reviews.next_for("a", ()):
        reviews.answer(case.number, "a", Path(case.answer["path"]).parent.name)
    watched = timed("monitor")
    refitted = timed("fit")
    compared = timed("compare", "m1", "m2", "--split", "field")
    timed("promote", "m2")
    timed("recalibrate", project / "field")
    right = sum(found["predicted"] == Path(found["path"]).parent.name for found in decisions)
    header("drift", "true accuracy", "estimated", "reviews", "train after", "accuracy gained on the sample")
    row(
        watched["drift"],
        f"{right / len(decisions):.1%}",
        percent(Estimate(**watched["field"]["metrics"]["accuracy"])),
        len(reviews.labelled()),
        refitted["splits"]["train"]["images"],
        percent(Estimate(**compared["differences"]["accuracy"])),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
