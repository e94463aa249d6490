"""Tables as people keep them, from the file to the predictions."""

import csv
import io
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from ordinal_ext.training import load
from python_tests.cli.tables.reading import for_training

QUICK = "--recipe plain --epochs 10"
ORDER = "--order low,mid,high"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shells(rows=60):
    """The sex decides the grade."""
    rng = np.random.default_rng(0)
    ranks = np.arange(rows) % 3
    return pd.DataFrame(
        {
            "tag": [f"{row:03}" for row in range(rows)],
            "sex": np.array(["I", "F", "M"])[ranks],
            "alcohol": rng.uniform(9, 14, rows).round(2),
            "rings": rng.integers(1, 9, rows),
            "grade": np.array(["low", "mid", "high"])[ranks],
        }
    )


def saved(table, name="t.csv"):
    table.to_csv(name, index=False)
    return name


def with_cells(table, column, cells):
    table = table.astype({column: object})
    table.loc[list(cells), column] = list(cells.values())
    return table


def train(cli, data, options="--id tag", out="m"):
    return cli(f"train cnnpor {data} --label grade {ORDER} {QUICK} {options} --out {out}").err


def refusal(cli, data, options="--id tag"):
    return cli.refuses(f"train cnnpor {data} --label grade {ORDER} {options} --out m")


def test_words_are_one_hot_in_any_case_and_an_unseen_one_warns(cli):
    table = shells()
    assert "one-hot encoded the words of column 'sex' (3)" in train(cli, saved(table))
    clean = cli("predict m t.csv")
    assert clean.table()["prediction"].tolist() == table["grade"].tolist()
    lower = cli("predict m", saved(table.assign(sex=table["sex"].str.lower())))
    assert (lower.out, lower.err) == (clean.out, "")
    unseen = cli("predict m", saved(with_cells(table, "sex", {0: "X"})))
    assert "column 'sex': took 'X' as missing" in unseen.err
    assert unseen.out == cli("predict m", saved(with_cells(table, "sex", {0: ""}))).out


def test_a_typo_among_numbers_is_an_error_unless_they_are_words(cli):
    data = saved(with_cells(shells(501), "rings", {41: "1.2.3"}))
    message = refusal(cli, data)
    assert "line 43, column 'rings': '1.2.3' is not a number" in message
    assert "--categorical" in message
    assert "column 'rings' (9)" in train(cli, data, "--id tag --categorical rings")


def test_names_do_not_become_columns(cli):
    table = shells(500)
    data = saved(table.assign(tag="shell " + table["tag"]))
    assert "'tag' has 500 different words" in (message := refusal(cli, data, ""))
    assert "--drop" in message


def test_more_than_a_thousand_words_are_refused_even_if_asked_for(cli):
    data = saved(shells(3003).assign(sex=[f"w{row // 3}" for row in range(3003)]))
    assert "1,001 different words" in refusal(cli, data, "--id tag --categorical sex")


def test_every_spelling_of_a_missing_value_is_the_same_and_one_warning_counts_them(cli):
    gaps = {1: "", 5: "NA", 9: "?", 30: "#N/A"}
    table = with_cells(with_cells(shells(), "alcohol", gaps), "rings", {2: "nan"})
    warnings = [line for line in train(cli, saved(table)).splitlines() if "missing" in line]
    assert len(warnings) == 1
    assert warnings[0].endswith("4 in column 'alcohol', 1 in column 'rings'")
    empty = saved(with_cells(table, "alcohol", dict.fromkeys(gaps, "")), "empty.csv")
    assert cli("predict m t.csv").out == cli("predict m", empty).out


def test_a_missing_value_that_appears_only_later_is_filled(cli):
    table = shells()
    train(cli, saved(table))
    later = cli("predict m", saved(with_cells(table, "alcohol", {3: ""})))
    assert "filled in missing cells: 1 in column 'alcohol'" in later.err
    assert later.table()["prediction"].tolist() == table["grade"].tolist()
    assert "60 in column 'sex'" in cli("predict m", saved(table.assign(sex=""))).err


def test_an_empty_column_is_left_out(cli):
    table = shells()
    train(cli, saved(table))
    expected = cli("predict m t.csv").out
    table.insert(2, "notes", "")
    assert "left out column 'notes'" in train(cli, saved(table))
    assert cli("predict m t.csv").out == expected
    assert cli("predict m", saved(table.assign(notes=7))).out == expected
    assert cli("predict m", saved(table.drop(columns="notes"))).out == expected


def test_a_missing_label_is_still_an_error(cli):
    data = saved(with_cells(shells(), "grade", {3: ""}))
    assert "line 5, column 'grade': the label is empty" in refusal(cli, data)


def test_an_id_that_gives_the_grade_away_is_left_out(cli):
    table = shells().sort_values("grade").drop(columns="tag").assign(patient_id=range(1, 61))
    assert "left out column 'patient_id'" in train(cli, saved(table), "")
    later = saved(table.assign(patient_id=range(61, 121)), "later.csv")
    scores = cli("predict m", later).table()["rank_score"]
    assert "left out" not in train(cli, "t.csv", "--id patient_id")
    assert load("m").feature_names_in_.tolist() == ["sex", "alcohol", "rings"]
    assert cli("predict m", later).table()["rank_score"].equals(scores)


def test_a_feature_may_be_named_group(cli):
    table = shells().rename(columns={"sex": "group"})
    assert "--categorical" in refusal(cli, saved(table))
    train(cli, "t.csv", "--id tag --categorical group")
    assert cli("evaluate m t.csv --json").json()["accuracy"] == 1


def test_declared_codes_are_kept_as_written(cli):
    table = shells().replace({"sex": {"I": "071", "F": "0071", "M": "71"}})
    assert "column 'sex' (3)" in train(
        cli, saved(table), "--id tag --categorical sex --valid t.csv"
    )
    assert cli("evaluate m t.csv --json").json()["accuracy"] == 1


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_dates_are_refused_in_every_format(cli, name):
    table = shells().assign(seen=pd.to_datetime(["2021-03-01", "2021-03-02"] * 30))
    getattr(table, "to_" + name[2:].replace("xlsx", "excel"))(name, index=False)
    assert "column 'seen' holds dates" in (message := refusal(cli, name))
    assert "--drop" in message
    train(cli, name, "--id tag --drop seen")


def test_the_id_comes_first_as_written(cli):
    table = with_cells(shells(), "tag", {0: "a;=1+1", 1: "1.50"})
    train(cli, saved(table))
    out = cli("predict m t.csv").out
    assert out.splitlines()[1].startswith('"a;=1+1",')
    assert [row[0] for row in csv.reader(io.StringIO(out))] == ["tag", *table["tag"]]
    cli(f"cv cnnpor t.csv --label grade --id tag {ORDER} {QUICK} --folds 2 --predictions oof.csv")
    assert pd.read_csv("oof.csv", dtype=str).iloc[:, 0].tolist() == table["tag"].tolist()


def test_an_id_cannot_take_the_name_of_an_output(cli):
    train(cli, saved(shells().rename(columns={"tag": "prediction"})), "--id prediction")
    assert cli("predict m t.csv").out.startswith("id,prediction,rank_score,")


def test_a_wrong_unit_is_pointed_out(cli):
    train(cli, saved(shells()))
    assert not cli("predict m", saved(with_cells(shells(), "alcohol", {7: 16}))).err
    warning = cli("predict m", saved(with_cells(shells(), "alcohol", {7: 1200}))).err
    assert "column 'alcohol' has 1200" in warning
    warning = cli("predict m", saved(with_cells(shells(), "alcohol", {7: 0.12}))).err
    assert "column 'alcohol' has 0.12" in warning


def save_xlsx(table, name):
    with pd.ExcelWriter(name) as book:
        as_text = with_cells(table, "alcohol", {4: str(table["alcohol"][4])})
        as_text.to_excel(book, sheet_name="Shells", index=False, startrow=2)
        book.sheets["Shells"]["A1"] = "Survey of 2024"
        pd.DataFrame([["Made by", "us"], ["In", 2024]]).to_excel(book, sheet_name="Notes")
        book.book.move_sheet("Notes", -1)
        book.book.create_sheet("Empty")


def save_xls(table, name):
    book = pytest.importorskip("xlwt").Workbook()
    sheet = book.add_sheet("Shells")
    for row, cells in enumerate([table.columns, *table.astype(object).to_numpy()]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, None if pd.isna(cell) else cell)
    book.save(name)


def save_arff(table, name):
    kinds = [
        "string",
        "{" + ",".join(table["sex"].dropna().unique()) + "}",
        "real",
        "integer",
        "{low,mid,high}",
    ]
    lines = [f"@attribute {column} {kind}" for column, kind in zip(table, kinds, strict=True)]
    rows = table.to_csv(index=False, header=False, na_rep="?")
    with open(name, "w") as file:
        print("% A survey", "@relation shells", *lines, "@data", rows, sep="\n", file=file)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.xlsx", save_xlsx),
        ("t.xls", save_xls),
        ("t.parquet", pd.DataFrame.to_parquet),
        ("indexed.parquet", lambda table, name: table.set_index("tag").to_parquet(name)),
        ("typed.parquet", lambda t, name: t.astype({"sex": "category"}).to_parquet(name)),
        ("t.arff", save_arff),
    ],
)
def test_every_format_gives_the_model_of_the_csv(cli, tmp_path, name, save):
    table = shells()
    table.loc[[3, 8], "alcohol"], table.loc[5, "sex"] = np.nan, None
    save(table, name)
    train(cli, saved(table), out="expected")
    train(cli, name)
    assert (tmp_path / "m").read_bytes() == (tmp_path / "expected").read_bytes()
    assert cli("predict m", name).out == cli("predict m t.csv").out


def test_two_sheets_that_have_the_columns_need_the_option(cli):
    with pd.ExcelWriter("t.xlsx") as book:
        shells()[::-2].to_excel(book, sheet_name="Pilot", index=False)
        shells().to_excel(book, sheet_name="Study", index=False)
    assert "the sheets 'Pilot', 'Study' each have the columns in use" in refusal(cli, "t.xlsx")
    assert "Trained on 60 rows" in train(cli, "t.xlsx", "--id tag --sheet Study")
    assert "choose one with --sheet" in cli.refuses("predict m t.xlsx")
    chosen = cli("predict m t.xlsx --sheet pilot")
    assert (chosen.table(dtype=str)["tag"][0], chosen.err) == ("059", "")
    assert "no column 'other'" in cli.refuses("predict m t.xlsx --id other")
    assert "the sheets are 'Pilot', 'Study'" in cli.refuses("predict m t.xlsx --sheet Other")


def test_a_merged_cell_holds_for_all_its_rows(cli, tmp_path):
    table = shells().assign(alcohol=np.repeat([9.5, 10, 11.125, 12, 13, 14], 10))
    with pd.ExcelWriter("t.xlsx") as book:
        table.to_excel(book, sheet_name="S", index=False, startrow=1)
        book.sheets["S"]["A1"] = "Doses"
        for cells in ("A1:E1", *(f"C{row}:C{row + 9}" for row in range(3, 63, 10))):
            book.sheets["S"].merge_cells(cells)
    train(cli, saved(table), out="expected")
    assert "missing" not in train(cli, "t.xlsx")
    assert (tmp_path / "m").read_bytes() == (tmp_path / "expected").read_bytes()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_workbooks_numbers_are_no_text_and_its_errors_no_numbers(cli):
    table = shells().assign(alcohol=1.125, w=1.125)
    with_cells(table, "alcohol", {4: "2,5"}).to_excel("t.xlsx", index=False)
    examples = for_training(Path("t.xlsx"), ORDER.split()[1].split(","), label="grade", weight="w")
    assert (set(examples.inputs[:, 3]), set(examples.weights)) == ({1.125, 2.5}, {1.125})
    with_cells(table, "alcohol", {4: "2,581"}).to_excel("t.xlsx", index=False)
    assert "pass --decimal" in refusal(cli, "t.xlsx")
    with_cells(table, "alcohol", {0: "n/a", 4: "#DIV/0!"}).to_excel("t.xlsx", index=False)
    assert "row 6, column 'alcohol': '#DIV/0!' is not a finite" in refusal(cli, "t.xlsx")


def test_a_nominal_list_is_no_order_but_an_ordered_category_is(cli):
    save_arff(shells(), "t.arff")
    assert "with --order" in cli.refuses("train cnnpor t.arff --id tag --label grade --out m")
    shells().astype({"grade": pd.CategoricalDtype(["low", "mid", "high"], True)}).to_parquet("t")
    cli(f"train cnnpor t --id tag --label grade {QUICK} --out m")
    assert load("m").order_.tolist() == ["low", "mid", "high"]


@pytest.mark.parametrize("places", [["NA", "EU", "AS"], ["1", "2", "3"]])
def test_arffs_categories_are_kept_as_declared(cli, places):
    table = shells().replace({"sex": dict(zip("IFM", places, strict=True))})
    save_arff(with_cells(table, "sex", {4: None}), "t.arff")
    warnings = train(cli, "t.arff")
    assert "column 'sex' (3)" in warnings
    assert "filled in missing cells: 1 in column 'sex'" in warnings
    assert cli("evaluate m", saved(table), "--json").json()["accuracy"] == 1


def test_absent_features_of_libsvm_are_0(cli, tmp_path):
    (tmp_path / "t.svm").write_text("3 1:0.5 4:2\n1 2:1\n2 3:1 4:1\n" * 8)
    (tmp_path / "new.svm").write_text("3 1:0.5\n1 2:1\n")
    cli(f"train cnnpor t.svm {QUICK} --out m")
    expected = load("m").rank_score(np.array([[0.5, 0, 0, 0], [0, 1, 0, 0]]))
    assert cli("predict m new.svm").table()["rank_score"].to_numpy() == pytest.approx(expected)


def test_a_control_character_in_a_grade_leaves_the_svg_well_formed(cli):
    table = shells().replace({"grade": {"low": "lo\x1bw"}})
    cli(f"train cnnpor {saved(table)} --id tag --label 5 --order lo\x1bw,mid,high {QUICK} --out m")
    cli("evaluate m t.csv --plot x.svg")
    assert ElementTree.parse("x.svg").getroot().tag.endswith("svg")


def test_a_file_of_another_kind_is_called_what_it_is(cli, photos, grade_model):
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.write(saved(shells()))
    assert "this is a zip archive, not a table" in refusal(cli, "t.zip")
    assert "this is an image, not a table" in refusal(cli, photos / "1_dark" / "0.png")
    shells().to_json("t.json", orient="records")
    assert "this is JSON, not a table" in refusal(cli, "t.json")
    assert "this is a model" in refusal(cli, grade_model)
