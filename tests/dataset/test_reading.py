from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, kinds, make_folder, message, needs_data, photo, save

from fieldsight import FieldsightError, split
from fieldsight.dataset.reading import Source, read_source


def read(location, **options):
    return read_source(Source(str(Path(location).absolute()), **options), None, 120)


def tree(*names):
    for seed, name in enumerate(names):
        save(photo(seed), Path(name))


def columns(images, *names):
    return list(zip(*(images.dataset[name] for name in names), strict=True))


def test_classes_under_splits_with_deeper_folders():
    tree("d/Train/a/day1/1.png", "d/valid/a/2.png", "d/test/b/3.png", "d/test/4.png")
    images = read("d")
    assert columns(images, "label", "stated_split", "metadata:folder") == [
        ("b", "test", None),
        ("a", "train", "day1"),
        ("a", "validation", None),
    ]
    assert "test/4.png" in message(images, "unlabelled")


def test_train_can_be_a_class():
    tree("d/train/1.png", "d/car/2.png")
    assert columns(read("d"), "label", "stated_split") == [("car", None), ("train", None)]


def test_a_flat_folder_and_a_tree_called_ok_are_good_parts():
    tree("flat/1.png", "OK/monday/1.png", "OK/tuesday/2.png")
    assert read("flat").dataset["label"] == ["good"]
    assert columns(read("OK"), "label", "metadata:folder") == [("OK", "monday"), ("OK", "tuesday")]


def test_mvtec_masks_pair_by_name():
    tree("d/train/good/0.png", *(f"d/test/cut/{n}.png" for n in range(3)))
    for n in (0, 2):
        save(np.eye(96, dtype=np.uint8) * 255, Path(f"d/ground_truth/cut/{n}_mask.png"))
    masks = [mask and Path(mask).name for mask in read("d").dataset["mask"]]
    assert masks == ["0_mask.png", None, "2_mask.png", None]


def test_masks_beside_images_are_not_images_but_photos_are():
    tree("d/a/1.jpg", "d/a/2.jpg", "d/a/2.png", "d/masks/1.jpg", "d/masks/7.png")
    save(np.zeros((96, 96), np.uint8), Path("d/a/1.png"))
    assert read("d").dataset["id"] == ["a/1.jpg", "a/2.jpg", "a/2.png", "masks/1.jpg", "masks/7.png"]


@needs_data
def test_real_layouts():
    tiles = read(DATA / "magnetic-tile").dataset
    assert len(tiles) == 1344
    assert all(
        path.endswith(".jpg") and mask == path[:-3] + "png"
        for path, mask in zip(tiles["path"], tiles["mask"], strict=True)
    )
    bottle = read(DATA / "bottle").dataset
    assert len(bottle) == 292
    assert [mask is None for mask in bottle["mask"]] == [label == "good" for label in bottle["label"]]


def test_a_table_with_backslashes_a_root_and_its_own_column_names():
    tree("pictures/불량/pièce 01.png")
    Path("t.csv").write_text("File;Kind;Site\n불량\\pièce 01.png;007;north\n", encoding="utf-8")
    images = read("t.csv", root="pictures", column={"path": "file", "label": "kind"})
    assert columns(images, "id", "label", "metadata:Site") == [("불량/pièce 01.png", "007", "north")]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1.png,a,\ngone.png,a,\nlost.png,a,", 'row 3: no file "gone.png".*--root.*row 4'),
        ("1.png,a,\n2.png,,", "row 3: the label is empty"),
        ("1.png,a,\n2.png,a,\n./1.png,b,", "row 2.*two labels.*row 4"),
        ("1.png,a,holdout", 'row 2: the split "holdout"'),
    ],
)
def test_bad_rows_are_named(rows, cause):
    tree("1.png", "2.png")
    Path("t.csv").write_text(f"path,label,split\n{rows}\n")
    with pytest.raises(FieldsightError, match=cause):
        read("t.csv")


def test_folders_and_a_table_give_one_class_order():
    make_folder(Path("d"), {"10": 3, "1": 3, "2": 3})
    Path("t.csv").write_text(
        "path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in Path("d").glob("*/*"))
    )
    assert list(split("d").classes) == list(split("t.csv").classes) == ["1", "2", "10"]


def test_spellings_of_a_label_are_one_class():
    make_folder(Path("d"), {"good": 4, "Good ": 2, "spot": 4})
    result = split("d")
    assert list(result.classes) == ["good", "spot"]
    assert "labels_merged" in kinds(result)


def test_unreadable_files_are_named_and_counted():
    make_folder(Path("d"), {"good": 5})
    Path("d/good/empty.jpg").touch()
    Path("d/good/page.jpg").write_text("<html>")
    result = split("d")
    assert len(result) == 5
    assert message(result, "unreadable").startswith(
        "2 unreadable images left out: d/good/empty.jpg (empty file)"
    )
