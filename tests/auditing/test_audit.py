import csv
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import DATA, class_table, kinds, make_folder, message, needs_data, photo, save
from statsmodels.stats.proportion import proportion_confint

import fieldsight
from fieldsight import FieldsightError, audit


def test_ten_unrelated_images_are_clean_and_nothing_is_sealed_or_changed():
    make_folder(Path("d"), {"good": 5, "spot": 5})
    before = {file: file.read_bytes() for file in Path("d").glob("*/*")}
    result = audit("d")
    assert (result.images, result.groups, result.duplicates, result.quality) == (10, 10, [], [])
    assert {file: file.read_bytes() for file in Path("d").glob("*/*")} == before
    assert sorted(file.name for file in Path().iterdir()) == ["d", "fieldsight-audit.html"]


def test_duplicates_across_splits_or_labels_come_first():
    for name, seed in (
        ("train/a/1.png", 0),
        ("train/a/2.jpg", 0),
        ("train/a/3.png", 1),
        ("test/b/4.png", 1),
        ("train/b/5.png", 2),
    ):
        save(photo(seed), Path("d", name), quality=92)
    result = audit("d", quick=True)
    assert [(found.kind, sorted(Path(path).stem for path in found.paths)) for found in result.duplicates] == [
        ("exact", ["3", "4"]),
        ("near", ["1", "2"]),
    ]
    assert {"duplicates_across_splits", "duplicates_under_two_labels"} <= set(kinds(result))


def test_each_kind_of_unfit_image_is_named():
    make_folder(Path("d"), {"good": 60})
    planted = {
        "blurred": cv2.GaussianBlur(photo(100), (0, 0), 3),
        "dark": photo(101) // 10,
        "blown_out": cv2.add(photo(102), (140, 140, 140)),
        "blank": np.full((96, 96, 3), 128, np.uint8),
        "odd_size": photo(103, size=(96, 120)),
    }
    for kind, pixels in planted.items():
        save(pixels, Path(f"d/good/{kind}.png"))
    Path("d/good/cut.png").write_bytes(Path("d/good/0000.png").read_bytes()[:900])
    result = audit("d", quick=True)
    assert {(Path(issue.path).stem, issue.kind) for issue in result.quality} == {
        (kind, kind) for kind in planted
    }
    assert [file.path for file in result.unreadable] == ["d/good/cut.png"]


def test_swapped_labels_and_a_stranger_are_found():
    make_folder(Path("d"), {"good": 40, "spot": 40})
    Path("d/good/0000.png").rename("d/spot/0000.png")
    Path("d/spot/0040.png").rename("d/good/0040.png")
    save(
        np.kron(np.indices((12, 12)).sum(axis=0) % 2, np.full((8, 8), 255)).astype(np.uint8),
        Path("d/good/board.png"),
    )
    result = audit("d")
    assert {(issue.path, issue.suggested) for issue in result.label_issues[:2]} == {
        ("d/spot/0000.png", "good"),
        ("d/good/0040.png", "spot"),
    }
    assert "d/good/board.png" in [issue.path for issue in result.quality if issue.kind == "outlier"]


def test_inside_a_project_the_sealed_split_is_not_ranked(fitted):
    rows = list(fieldsight.split())
    moved = [
        next(Path(r["path"]) for r in rows if (r["split"], r["label"]) == (side, "spot"))
        for side in ("train", "test")
    ]
    targets = [str(path.rename(Path("photos/good", path.name))) for path in moved]
    assert [issue.path for issue in audit("photos").label_issues] == targets[:1]
    table = {
        "path": [*targets, "x.png"],
        "label": ["good"] * 3,
        "prob.good": [0, 0, 1],
        "prob.spot": [1, 1, 0],
    }
    fieldsight.split()
    assert [issue.path for issue in audit(predictions=table).label_issues] == targets[:1]
    assert {issue.path for issue in audit("photos", project="none").label_issues} == set(targets)


def test_a_dead_class_is_not_assessable_and_the_swaps_rank_first():
    probabilities = np.array([[0.9, 0.1, 0]] * 10 + [[0.1, 0.9, 0]] * 10 + [[0.99, 0.01, 0]] * 5)
    truth = np.arange(3).repeat([10, 10, 5])
    truth[[3, 14]] = [1, 0]
    result = audit(predictions=class_table(truth, probabilities))
    assert [issue.id for issue in result.label_issues] == ["3", "14"]
    assert message(result, "not_assessable").startswith("Not assessable: 2.")


def test_shortcuts_and_empty_cells():
    rng, lines = np.random.default_rng(0), []
    for n in range(120):
        label = "ab"[n % 2]
        save(photo(n) - (40 if label == "a" else 0), Path(f"{n}.png"))
        site = "north" if label == "a" or rng.random() < 0.1 else "south"
        lines.append(f"{n}.png,{label},{site},{rng.integers(3)}\n")
    Path("t.csv").write_text("path,label,site,shift\n" + "".join(lines))
    result = audit("t.csv", quick=True)
    assert {shortcut.cue for shortcut in result.shortcuts} == {"brightness", "column site"}
    assert [table.empty for table in result.coverage] == [[("a", "south")], []]


def test_a_reviewed_sample_gives_the_noise_rate_and_its_corrections(fitted):
    audit(quick=True, sample=50)
    with pytest.raises(FieldsightError, match="exists"):
        audit(quick=True, sample=50)
    rows = list(csv.DictReader(Path("review-sample.csv").read_text().splitlines()))

    def answer(labels):
        lines = [
            f"{row['id']},{row['group']},{row['label']},{label}\n"
            for row, label in zip(rows, labels, strict=True)
        ]
        Path("answers.csv").write_text("id,group,label,correct_label\n" + "".join(lines))
        return "answers.csv"

    wrong = ["good" if row["label"] != "good" else "spot" for row in rows[:6]]
    noise = audit(answers=answer(wrong + [row["label"].upper() for row in rows[6:40]] + [""] * 10)).noise
    assert (noise.rate.value, noise.rate.low, noise.rate.high) == pytest.approx(
        (0.15, *proportion_confint(6, 40, method="wilson"))
    )
    assert len(fieldsight.relabel("answers.csv").changes) == 6
    with pytest.raises(FieldsightError, match="row 2"):
        audit(answers=answer([""] * 44 + wrong))


def test_corrections_outlast_a_refit_and_keep_their_history(fitted):
    def label_of(name):
        return next(row["label"] for row in fieldsight.split() if row["path"].endswith(name))

    fieldsight.relabel({"path": ["photos/good/0000.png"], "label": ["Spot"]})
    fieldsight.relabel({"id": ["good/0000.png"], "label": ["crack"]})
    fieldsight.fit("photos")
    assert label_of("0000.png") == "crack"
    assert [(change.old, change.new) for change in fieldsight.status().label_changes] == [
        ("good", "spot"),
        ("spot", "crack"),
    ]
    assert Path("photos/good/0000.png").exists()
    Path("photos/rust").mkdir()
    shutil.move("photos/good/0000.png", "photos/rust")
    assert label_of("0000.png") == "rust"
    for table, cause in (
        ({"id": ["x.png"], "label": ["good"]}, "not an image"),
        ({"id": ["good/0001.png"], "label": ["sopt"]}, "--new-classes"),
    ):
        with pytest.raises(FieldsightError, match=cause):
            fieldsight.relabel(table)


def test_a_datasheet_keeps_answers_and_renews_facts(fitted):
    first = fieldsight.datasheet()
    assert {"Sources", "Dates", "Consent", "Demographics", "Labelling process", "Limits"} <= set(
        first.open_questions
    )
    file = Path(first.file)
    assert (Path(fitted.folder).name, True) == (
        fitted.model,
        "(../../DATASHEET.md)" in (file.parent / "models" / fitted.model / "MODEL_CARD.md").read_text(),
    )
    file.write_text(
        file.read_text().replace("_Not answered yet._", r"Line 3, in C:\1\new.", 1) + "\nMy own notes.\n"
    )
    make_folder(Path("photos"), {"<b>x|y": 4}, start=500)
    second = fieldsight.datasheet()
    text = file.read_text()
    assert second.open_questions == first.open_questions[1:]
    assert all(
        part in text
        for part in (
            r"Line 3, in C:\1\new.",
            "My own notes.",
            "134 readable images",
            "| Borderline |",
            r"&lt;b&gt;x\|y",
        )
    )
    assert text.count("## Measured facts") == 1
    assert not any(
        f"{row['path'].removeprefix('photos/')} " in text
        for row in fieldsight.split()
        if row["split"] == "test"
    )


@needs_data
def test_known_faults_in_public_sets():
    first = {
        frozenset(Path(path).stem for path in found.paths)
        for found in audit(DATA / "trashnet.csv", quick=True).duplicates[:3]
    }
    assert first == set(
        map(frozenset, [("metal91", "glass115"), ("plastic332", "glass389"), ("plastic152", "glass176")])
    )
    assert (
        sum(found.kind == "exact" for found in audit(DATA / "commutators.csv", quick=True).duplicates) == 16
    )
    bottle = audit(DATA / "bottle", quick=True)
    assert (bottle.duplicates, bottle.groups > 280) == ([], True)
