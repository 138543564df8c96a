import shutil
from pathlib import Path

import numpy as np
import pytest
from field_helpers import PROJECT, png, served, sql
from helpers import kinds, make_folder, photo, save

import fieldsight
from fieldsight import FieldsightError
from fieldsight.dataset.dataset import FROM_REVIEW, Dataset
from fieldsight.dataset.grouping import Ties
from fieldsight.dataset.splitting import split_dataset
from fieldsight.project.field_images import random_sample
from fieldsight.project.project import Project
from fieldsight.project.reviews import Reviews
from fieldsight.project.seen import read_seen

FIELD = PROJECT / "field"


def log_and_label(folder, *, at_random, weight=1):
    """Each image gets its folder's name as its label. Returns their hashes."""
    before = fieldsight.status().decisions
    fieldsight.predict(folder, log=True, sample=1)
    sql("UPDATE cases SET weight = ? WHERE number > ?", weight if at_random else None, before)
    rows = sql("SELECT number, file, hash FROM decisions WHERE number > ?", before)
    for number, file, _ in rows:
        Reviews(PROJECT).answer(number, "a", Path(file).parent.name)
    return {content for _, _, content in rows}


def sides():
    return dict(sql("SELECT hash, split FROM images"))


def test_picked_images_train_and_only_the_random_sample_calibrates_or_tests(fitted):
    before, test_image = sides(), Project(PROJECT).dataset().part("test").frame.row(0, named=True)
    with pytest.raises(FieldsightError, match="Only the random sample"):
        fieldsight.recalibrate(FIELD)
    picked = log_and_label(make_folder(Path("picked"), {"spot": 6, "good": 6}, 1000), at_random=False)
    sample = log_and_label(make_folder(Path("sample"), {"spot": 8, "good": 12}, 2000), at_random=True)
    save(photo(int(Path(test_image["path"]).stem), test_image["label"]), Path("twins/good/a.jpg"), quality=95)
    save(photo(2000, "spot"), Path("twins/spot/b.jpg"), quality=95)
    twins = log_and_label("twins", at_random=False)
    Path("again/wrong").mkdir(parents=True)
    shutil.copy(test_image["path"], "again/wrong")
    log_and_label("again", at_random=False)

    second = fieldsight.fit()
    after = sides()
    assert {content: after[content] for content in before} == before
    assert [{after[content] for content in part} for part in (picked, sample, twins)] == [
        {"train"},
        {"sample"},
        {"aside"},
    ]
    assert {"review_held_out", "review_contradicts_data"} <= set(kinds(second))
    seen = read_seen(Path(second.folder))
    assert set(seen.filter("from_review")["hash"]) == picked == set(seen["hash"]) - set(before)

    assert "field_sample_unused" in kinds(fieldsight.recalibrate())
    assert fieldsight.compare(fitted.model, second.model, split="field").images == len(sample)
    assert fieldsight.test(FIELD).images == len(sample)
    third = fieldsight.recalibrate(FIELD)
    calibrated = read_seen(Path(third.folder)).filter(role="validation")
    assert sample <= set(calibrated["hash"]) and not (picked | twins) & set(calibrated["hash"])
    assert third.validation.images == len(sample)
    with pytest.raises(FieldsightError, match="has seen"):
        fieldsight.test(FIELD)

    # The pictures' folder is flat, and must never be read as good parts.
    assert fieldsight.add(FIELD).added == {}
    assert sides() == after
    with pytest.raises(FieldsightError, match="another project"):
        fieldsight.fit(FIELD, project="other")


@pytest.mark.usefixtures("fitted")
def test_the_sample_is_thinned_by_its_weights():
    log_and_label(make_folder(Path("dense"), {"spot": 60}, 1000), at_random=True, weight=2)
    log_and_label(make_folder(Path("sparse"), {"good": 10}, 2000), at_random=True, weight=12)
    labels = random_sample(PROJECT, (), None, 120).dataset["label"]
    assert labels.count("good") == 10
    assert 3 <= labels.count("spot") <= 18  # 10, give or take three deviations


@pytest.mark.parametrize("seed", range(5))
def test_no_group_has_both_a_reviewed_training_image_and_a_held_out_one(seed):
    rng, own, count = np.random.default_rng(seed), 120, 400
    lots = np.concatenate([np.arange(own) // 4, rng.integers(10, 60, count - own)])
    reviewed = np.arange(count) >= own
    sampled = reviewed & (rng.random(count) < 0.3)
    names, none = [str(row) for row in range(count)], np.empty((0, 2), np.int64)
    columns = {"id": names, "path": names, "hash": names, "label": rng.choice(["a", "b"], count).tolist()}
    columns |= {
        "source": np.where(reviewed, FROM_REVIEW, 0),
        "stated_split": ["sample" if s else None for s in sampled],
    }
    dataset, rows = Dataset.of(columns, {}), np.arange(count)

    def split(first, stored):
        ties = Ties(
            np.column_stack([rows, lots])[:first], np.column_stack([rows, rows])[:first], none, none, none
        )
        return split_dataset(
            dataset.take(rows[:first]), ties, [[f"lot={n}"] for n in lots[:first]], stored, seed
        )

    earlier = split(260, split(own, {}).placements)
    for stored in ({}, earlier.placements):
        found = np.array(split(count, stored).dataset["split"])
        assert found[:own].tolist() == split(own, {}).dataset["split"]
        assert set(found[reviewed & ~sampled]) == {"train", "aside"}
        assert set(found[sampled]) == {"train", "sample"}
        assert not set(lots[found == "train"]) & set(lots[np.isin(found, ["validation", "test", "sample"])])
        assert (found[lots >= 30] == "train").mean() > 0.25, "new lots must not all be held out"


@pytest.mark.usefixtures("fitted")
def test_a_flat_folder_of_defects_is_not_taken_for_good_parts():
    make_folder(Path("new"), {"NG": 4}, 3000)
    fieldsight.add("new/NG")
    assert sum(fieldsight.status().classes["NG"].values()) == 4


def test_a_detector_goes_round_the_same_loop():
    make_folder(Path("parts"), {"good": 60})
    model = fieldsight.load(fieldsight.fit("parts").folder)
    labels = ["good", "good", "good", "spot"] * 10
    images = [png(1000 + seed, label) for seed, label in enumerate(labels)]
    with served(sample=1, second_opinions=0) as client:
        answers = [client("/predict", image).json for image in images]
        assert answers == [pytest.approx(row, abs=1e-3) for row in model.predict(images)]
        assert client("/review/next", reviewer="a").json["labels"] == ["good", "anomalous"]
        assert client("/review/4/heatmap").headers["Content-Type"] == "image/jpeg"
        assert client("/review/4/label", reviewer="a", label="spot").status == 400
        for number, label in enumerate(labels, 1):
            assert client(f"/review/{number}/label", reviewer="a", label=label, new_class=True).status == 200
        field = client("/monitor.json").json["field"]
    flagged = np.array([answer["predicted"] == "anomalous" for answer in answers])
    assert field["recall"]["anomalous"]["value"] == flagged[3::4].mean()
    assert field["metrics"]["false_alarm_rate"]["value"] == pytest.approx(
        np.delete(flagged, np.s_[3::4]).mean()
    )
    assert fieldsight.recalibrate(FIELD).validation.per_class["anomalous"].support == 10
