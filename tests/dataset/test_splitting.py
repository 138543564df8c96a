import csv
import random
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, kinds, make_folder, message, needs_data, photo, save

from fieldsight import FieldsightError, add, split, status


def sides(result):
    return dict(zip(result.path, result.split, strict=True))


def write_parts(rows, name="t.csv"):
    """One image for each row of (number, part, lot, split)."""
    for number, *_ in rows:
        save(photo(number), Path(f"img/{number}.png"))
    lines = [f"img/{n}.png,{'ab'[n % 2]},{part},{lot},{side}\n" for n, part, lot, side in rows]
    Path(name).write_text("path,label,part,lot,split\n" + "".join(lines))
    return name


ROWS = [(n, n // 3, n % 7, "") for n in range(60)]


def sides_by(result, key):
    found = defaultdict(set)
    for path, side in sides(result).items():
        found[key(int(Path(path).stem))].add(side)
    return found


def test_stated_groups_stay_whole_and_seeds_repeat():
    table = write_parts(ROWS)
    result = split(table, group="PART", seed=1)
    assert all(len(found) == 1 for found in sides_by(result, lambda n: n // 3).values())
    assert set(result.split) == {"train", "validation", "test"}
    assert (
        result.split == split(table, group="part", seed=1).split != split(table, group="part", seed=2).split
    )
    assert not Path("fieldsight-project").exists()


def test_a_pattern_groups_by_name():
    result = split(write_parts(ROWS), group_pattern=r"(\d)\.png")
    assert len(set(result.group)) == 10
    for pattern, cause in (("(", "not a regular expression"), ("jpeg", "matches no path")):
        with pytest.raises(FieldsightError, match=cause):
            split("t.csv", group_pattern=pattern)


def test_copies_share_a_side_and_a_file_under_two_labels_is_set_aside():
    make_folder(Path("d"), {"good": 10, "spot": 10})
    shutil.copy("d/good/0000.png", "d/spot/twin.png")
    save(photo(1)[:, ::-1], Path("d/good/mirror.jpg"), quality=92)
    result = split("d")
    group = dict(zip(result.path, result.group, strict=True))
    assert group["d/good/mirror.jpg"] == group["d/good/0001.png"] != group["d/good/0002.png"]
    assert [path for path, side in sides(result).items() if side == "aside"] == [
        "d/good/0000.png",
        "d/spot/twin.png",
    ]
    assert "two_labels" in kinds(result)


def test_too_few_groups_name_the_cause():
    with pytest.raises(FieldsightError, match="--group lot leaves only 2 groups"):
        split(write_parts([(n, n, n % 2, "") for n in range(20)]), group="lot")
    for n in range(12):
        save(photo(0), Path(f"d/good/{n}.jpg"), quality=80 + n)
    with pytest.raises(FieldsightError, match="--no-infer-groups"):
        split("d")
    assert len(set(split("d", infer_groups=False).group)) == 12


def test_a_class_in_one_group_is_named():
    result = split(make_folder(Path("d"), {"good": 10, "spot": 1}))
    assert result.classes["spot"] == {"train": 1, "validation": 0, "test": 0}
    assert "cannot be tested" in message(result, "class_missing_from_split")


def test_a_supplied_split_is_respected_but_its_leaks_are_left_out():
    write_parts([(n, n // 3, 0, "test" if n < 11 else "train") for n in range(60)])
    shutil.copy("img/0.png", "img/20.png")
    found = sides(split("t.csv", group="part"))
    assert [path for path, side in found.items() if side == "test"] == [f"img/{n}.png" for n in range(11)]
    assert {path for path, side in found.items() if side == "aside"} == {
        f"img/{n}.png" for n in (11, 18, 19, 20)
    }
    assert "validation" in found.values()


@pytest.mark.parametrize("seed", range(4))
def test_a_split_only_grows_through_additions_and_deletions(seed):
    rng, ever = random.Random(seed), {}
    for step in range(4):
        result = split(write_parts(rng.sample(ROWS, 30)), group="part", project="p", seed=step)
        for part, found in sides_by(result, lambda n: n // 3).items():
            assert found == ever.setdefault(part, found)
            assert len(found) == 1
    assert "added" in message(result, "data_changed")
    assert status(project="p").split == 1


def test_an_image_that_links_two_sides_is_set_aside():
    rows = [(n, n, n, "") for n in range(30)]
    before = sides(split(write_parts(rows), group=["part", "lot"], project="p"))
    train, test = (next(n for n in range(30) if before[f"img/{n}.png"] == side) for side in ("train", "test"))
    result = split(write_parts([*rows, (30, train, test, ""), (31, test, 99, "")]), project="p")
    assert sides(result) == {**before, "img/30.png": "aside", "img/31.png": "test"}
    assert "links_two_sides" in kinds(result)


@pytest.mark.parametrize("seed", range(3))
def test_a_group_stays_whole_when_its_first_image_is_set_aside(seed):
    write_parts([(n, n // 6, 0, "") for n in range(60)])
    for first in (0, 12, 24):
        shutil.copy(f"img/{first}.png", f"img/{first + 7}.png")
    result = split("t.csv", group="part", seed=seed)
    assert result.split.count("aside") == 6
    assert all(len(found - {"aside"}) == 1 for found in sides_by(result, lambda n: n // 6).values())
    assert sum(size.groups for size in result.splits.values()) == 10


def test_a_group_that_cuts_across_starts_a_new_split():
    split(write_parts(ROWS), group="part", project="p")
    result = split("t.csv", group="lot", project="p")
    assert all(len(found) == 1 for found in sides_by(result, lambda n: n % 7).values())
    assert [event.event for event in status(project="p").ledger] == ["new split"]
    assert sides(split("t.csv", project="p")) == sides(result)


def test_unrelated_data_is_refused_but_can_be_added_or_sealed():
    before = sides(split(make_folder(Path("d"), {"good": 20, "spot": 20}), project="p"))
    make_folder(Path("more"), {"good": 10, "spot": 10}, start=100)
    with pytest.raises(FieldsightError, match=r"--project.*fieldsight add"):
        split("more", project="p")
    assert add("more", project="p").added == {"test": 4, "train": 14, "validation": 2}
    assert before.items() <= sides(split(project="p")).items()

    make_folder(Path("fresh"), {"good": 5}, start=200)
    shutil.copy(
        next(path for path, side in before.items() if side == "train" and "good" in path),
        "fresh/good/old.png",
    )
    assert add("fresh", project="p", fresh_test=True).added == {"test": 5}
    after = sides(split(project="p"))
    assert Counter(after.values()) == {"train": 41, "validation": 8, "retired": 12, "test": 5}


def test_an_added_flat_folder_joins_the_class_that_it_names_or_is_refused():
    split(make_folder(Path("d"), {"crack": 5, "spot": 5}), project="p")
    make_folder(Path("more"), {"spot": 3, "tuesday": 3}, start=100)
    add("more/spot", project="p")
    assert sum(status(project="p").classes["spot"].values()) == 8
    with pytest.raises(FieldsightError, match="no class folders"):
        add("more/tuesday", project="p")


def test_moved_data_keeps_its_sides():
    before = split(make_folder(Path("d"), {"good": 20, "spot": 20}), project="p")
    Path("d").rename("elsewhere")
    with pytest.raises(FieldsightError, match="no longer at"):
        split(project="p")
    assert split("elsewhere", project="p", seed=5).split == before.split


@needs_data
def test_scrambled_tiles_are_kept_whole_by_their_pixels():
    rows = list(csv.DictReader((DATA / "magnetic-tile.csv").open()))
    random.Random(0).shuffle(rows)
    tile_of = {}
    for number, row in enumerate(rows):
        name = Path("d", row["label"], f"{number}.jpg")
        name.parent.mkdir(parents=True, exist_ok=True)
        name.symlink_to(DATA / row["path"])
        tile_of[str(name)] = row["tile"]
    result = split("d")
    elsewhere = {tile_of[path] for path, side in sides(result).items() if side in ("train", "validation")}
    assert (
        np.mean([tile_of[path] in elsewhere for path, side in sides(result).items() if side == "test"])
        <= 0.05
    )
    assert max(Counter(result.group).values()) <= 0.05 * len(rows)


@needs_data
def test_a_column_that_looks_like_a_group_is_suggested():
    suggestions = [
        f.message for f in split(DATA / "magnetic-tile.csv").findings if f.kind == "group_suggested"
    ]
    assert [text.split(" may")[0] for text in suggestions] == ["--group tile"]


def test_a_file_name_pattern_that_looks_like_a_group_is_suggested():
    for n in range(80):
        save(photo(n), Path(f"d/{'ab'[n // 4 % 2]}/p{n // 4}_{n}.png"))
    pattern = message(split("d"), "group_suggested").split("'")[1]
    result = split("d", group_pattern=pattern)
    assert len(set(result.group)) == 20
    assert "group_suggested" not in kinds(result)
