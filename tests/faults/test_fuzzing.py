"""The readers that we wrote give a result or our own error, whatever they are given.

FUZZ_EXAMPLES lengthens the run.
"""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

import polars as pl
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import fieldsight
from fieldsight import FieldsightError
from fieldsight.cli.options import api_values
from fieldsight.dataset.dataset import Dataset
from fieldsight.dataset.layouts import label_by_folders, list_table
from fieldsight.dataset.masks import find_masks
from fieldsight.decision.goal import parse_goal
from fieldsight.images.preprocess import parse_region
from fieldsight.tables.read import read_table
from fieldsight.tables.write import write_table

fuzzed = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "60")), suppress_health_check=list(HealthCheck)
)
STORED = Path(__file__).parents[1] / "stored"
PREDICTIONS = {
    "id": list("abcdefgh"),
    "label": ["good", "bad"] * 4,
    "prob.good": [0.9, 0.2, 0.6, 0.5, 1.0, 0.0, 0.3, 0.7],
    "prob.bad": [0.1, 0.8, 0.4, 0.5, 0.0, 1.0, 0.7, 0.3],
    "site": list("xxyyzzxx"),
}
PIECES = [
    *"\",;\t|\r\n\0 ='.%-/\\{}[]:",
    "\ufeff",
    "1e999",
    "nan",
    "-inf",
    "label",
    "path",
    "score",
    "logit.",
    "é",
    "^.*$",
    "*",
]
splices = st.lists(
    st.tuples(
        st.integers(0, 9999),
        st.integers(0, 12),
        st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=2),
    ),
    min_size=1,
    max_size=4,
)
scalars = st.sampled_from(
    [None, True, 0, -1, 2, 10**30, 1e308, -0.5, 0.5, "", "good", "a:b", "patchcore", "\0", "("]
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


def spliced(content, changes):
    for place, length, piece in changes:
        start = place % (len(content) + 1)
        content = content[:start] + piece + content[start + length :]
    return content


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx", ".parquet"])
@fuzzed
@given(changes=splices)
def test_tables_of_predictions(suffix, changes):
    file = Path(f"table{suffix}")
    write_table(file, list(PREDICTIONS), pl.DataFrame(PREDICTIONS).iter_rows(named=True))
    file.write_bytes(spliced(file.read_bytes(), changes))
    with suppress(FieldsightError):
        result = fieldsight.evaluate(file, slice="site", resamples=20)
        assert sum(map(sum, result.confusion)) == result.images


def test_a_table_that_is_cut_after_a_quote():
    Path("cut.csv").write_text('label,prob.a,prob.b\na,0.9,0.1\nb,0.2,"')
    with pytest.raises(FieldsightError, match="row 3"):
        fieldsight.evaluate("cut.csv")


@fuzzed
@given(changes=splices)
def test_tables_of_images(changes):
    for name in "abc":
        Path(f"{name}.png").touch()
    text = b"path,label,split,mask,part\na.png,good,train,,1\nb.png,bad,test,c.png,2\n"
    Path("data.csv").write_bytes(spliced(text, changes))
    with suppress(FieldsightError):
        images = list_table("data.csv", None, {})[0]
        assert all(Path(path).is_file() for path in images["path"]) and all(images["label"])


@fuzzed
@given(
    cells=st.lists(
        st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1), min_size=1, max_size=5
    ),
    suffix=st.sampled_from([".csv", ".tsv", ".jsonl", ".parquet"]),
)
def test_what_is_written_reads_back(cells, suffix):
    write_table(Path(f"out{suffix}"), ["id", "label"], ({"id": "x", "label": cell} for cell in cells))
    read = read_table(f"out{suffix}", expected=["label"]).frame["label"]
    assert [(cell or "").strip() for cell in read] == [cell.strip() for cell in cells]


FOLDERS = ["train", "Val", "test", "good", "OK", "crack", "ground_truth", "masks", "images", "é .", "1"]
FILES = ["0.png", "0.jpg", "0_mask.png", "0_gt.PNG", "_mask.png", "mask.png", "1.tif"]
files = st.tuples(st.lists(st.sampled_from(FOLDERS), max_size=3), st.sampled_from(FILES))


@fuzzed
@example({"0.png": True, "0.jpg": False, "0_mask.png": False})
@given(flat=st.dictionaries(files.map(lambda file: "/".join([*file[0], file[1]])), st.booleans(), min_size=1))
def test_layouts(flat):
    names = list(flat)
    masks = find_masks(names, list(map(float, flat.values())))
    assert masks.keys().isdisjoint(masks.values())
    kept = [name for row, name in enumerate(names) if row not in masks]
    images, findings = label_by_folders("top", Dataset.of({"id": kept, "name": kept, "path": kept}, {}))
    for name, label in zip(kept, images["label"], strict=True):
        assert label in (*PurePosixPath(name).parts[:-1], "good") or name in findings[0].images


words = st.lists(
    st.sampled_from(["good", "bad", "=", ":", ",", " ", "0.9", "0", "1", "-1", "nan", "1e308", "%", "٣"]),
    max_size=5,
)
texts = st.lists(words.map("".join) | st.sampled_from(["bad=0.9", "bad:good=10", "0.1"]), max_size=2)
shares = st.floats() | st.floats(0, 1)


@fuzzed
@example({"false_alarms": 1e-200}, "")
@given(
    st.fixed_dictionaries(
        {},
        optional=dict.fromkeys(("recall", "cost", "prevalence"), texts)
        | dict.fromkeys(("catch", "false_alarms", "review", "auto_accuracy"), shares),
    ),
    words.map("".join),
)
def test_goal_options(typed, region):
    with suppress(FieldsightError):
        assert min(parse_region(region)) >= 0
    with suppress(FieldsightError):
        options = api_values(typed)
        result = fieldsight.evaluate(
            PREDICTIONS, validation=PREDICTIONS | {"id": list("stuvwxyz")}, resamples=20, **options
        )
        options.pop("prevalence", None)
        assert (result.goal is not None) == bool(parse_goal(options))


def places(value, trail=()):
    yield trail
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in inner:
        yield from places(part, (*trail, key))


@pytest.mark.parametrize("kind", ["classifier", "detector"])
@fuzzed
@given(data=st.data(), value=values)
def test_model_cards(kind, data, value, monkeypatch):
    """Even where a stranger has stamped the graph to match."""
    monkeypatch.setattr("fieldsight.runtime.vetting.STAMPED", ())
    monkeypatch.setenv("FIELDSIGHT_CACHE", "cache")
    home = STORED / f"format-2-{kind}"
    with tempfile.TemporaryDirectory() as temporary:
        folder = shutil.copytree(next(home.glob("project/models/*")), Path(temporary, "model"))
        part = card = json.loads((folder / "model.json").read_text())
        *above, last = data.draw(st.sampled_from(list(places(card))[1:]))
        for key in above:
            part = part[key]
        part[last] = value
        (folder / "model.json").write_text(json.dumps(card))
        with suppress(FieldsightError):
            rows = fieldsight.predict(
                home / "photos/good/0.jpg", model=folder, heatmaps=Path(temporary, "maps")
            )
            assert [row["action"] in ("auto", "review") for row in rows] == [True]
