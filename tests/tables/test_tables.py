from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from fieldsight.errors import FieldsightError
from fieldsight.tables.categories import categorise, conditions
from fieldsight.tables.read import read_table
from fieldsight.tables.write import write_table

CLEAN = "label,score\n007,0.5\n7,-1.25\nNA,3\n"


def read(content, name="t.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(
        name, expected=("label", "score"), is_numeric=lambda column: column == "score", **options
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n7", "\n\n,\n  \n7"),
        CLEAN.replace("0.5", "50%").replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("label,score", " Label ,SCORE"),
        'Results, line 3 "north"\n\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(content):
    table = read(content)
    assert table.text("label").to_list() == ["007", "7", "NA"]
    assert table.numbers("score").tolist() == [0.5, -1.25, 3]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("label,score\n", "empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("label,score\nb\xe9,1\n".encode("latin-1"), "UTF-8"),
        ("title\nlabel,score\na,1\n\nb,nan\n", 'row 5: score is "nan"'),
        ("label,score\na,\n", "row 2: score is empty"),
        ("label,score\na,1,2\n", "row 2: 3 cells"),
        ('label,score\na,"1,234"\n', "thousands or decimals"),
        ("label,label\na,b\n", "two columns"),
        ("label,points\na,1\n", "--column score=NAME"),
    ],
)
def test_bad_or_ambiguous_input_names_the_cause(content, cause):
    with pytest.raises(FieldsightError, match=cause):
        read(content).numbers("score")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.jsonl"])
def test_a_file_of_another_kind_than_its_name_is_refused(name):
    with pytest.raises(FieldsightError, match=name):
        read(CLEAN, name)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "jsonl"])
def test_every_format_gives_back_what_was_written(suffix):
    labels = ["=1+1", "'=x", "<b>x</b>", "불량", "007", "-1", 'a,"b"']
    write_table(
        Path(f"t.{suffix}"), ["label", "score"], [{"label": label, "score": 0.25} for label in labels]
    )
    table = read_table(f"t.{suffix}", expected=["label"])
    assert table.text("label").to_list() == labels
    assert set(table.numbers("score")) == {0.25}


def test_csv_cells_cannot_run_as_formulas():
    write_table(
        Path("t.csv"),
        ["path", "label"],
        [{"path": "=a.png", "label": "=1+1"}, {"path": "b.png", "label": "-1"}],
    )
    assert Path("t.csv").read_text() == "path,label\n./=a.png,'=1+1\nb.png,-1\n"


def test_a_workbook_with_a_title_a_cover_sheet_and_numbers_as_labels():
    with xlsxwriter.Workbook("t.xlsx") as workbook:
        workbook.add_worksheet("notes").write_row(0, 0, ["made by", "line 3"])
        sheet = workbook.add_worksheet("data")
        for row, cells in (
            (1, ["Results"]),
            (3, ["label", "score"]),
            (4, [7, 0.123456789012]),
            (5, ["007", 2]),
        ):
            sheet.write_row(row, 1, cells)
    table = read_table("t.xlsx", expected=["label"], is_numeric=lambda column: column == "score")
    assert table.text("label").to_list() == ["7", "007"]
    assert table.numbers("score").tolist() == [0.123456789012, 2]
    assert table.row_numbers.tolist() == [5, 6]


@pytest.mark.parametrize("make", [dict, pl.DataFrame, pd.DataFrame])
def test_tables_in_memory(make):
    table = read_table(
        make({"truth": ["a", None], "n": [1.0, 2.0], "label": ["x", "y"]}), column={"label": "truth"}
    )
    assert table.text("label").to_list() == ["a", None]
    assert table.text("n").to_list() == ["1", "2"]


@given(st.text(alphabet='label,score;"\n\r\t 01.-%\x00é', max_size=60))
def test_any_text_is_read_or_refused_clearly(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "any.csv"
    try:
        table = read("label,score\n" + text, str(file))
        assert len(table.numbers("score")) == len(table) > 0
    except FieldsightError as error:
        assert "any.csv" in str(error)


def test_spellings_merge_and_numbers_sort_naturally():
    found = categorise(pl.Series(["10", "Good", "good", "good ", "2", "1", None]))
    assert found.names == ("1", "2", "10", "good")
    assert found.codes.tolist() == [2, 3, 3, 3, 1, 0, -1]
    assert [finding.kind for finding in found.findings()] == ["labels_merged"]


def test_wide_letters_a_final_stop_and_split_accents_are_spellings_too():
    wide = "\N{FULLWIDTH LATIN SMALL LETTER C}af\xe9"
    assert categorise(pl.Series(["caf\xe9", "caf\xe9", "cafe\u0301", "caf\xe9.", wide])).names == ("caf\xe9",)


def test_a_measurement_is_cut_into_quarters():
    found = conditions(pl.Series([n / 4 for n in range(41)] + [None]))
    assert found.names == ("0 to 2.5", "2.5 to 5", "5 to 7.5", "7.5 to 10", "(empty)")
