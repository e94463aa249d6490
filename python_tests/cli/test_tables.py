"""Tables as people keep them, from the file to the predictions."""

import csv
import io
import zipfile
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from ordinal_ext.training import load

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
    assert "--id or --drop" in message


def test_more_than_a_thousand_words_are_refused_even_if_asked_for(cli):
    data = saved(shells(3003).assign(sex=[f"w{row // 3}" for row in range(3003)]))
    assert "1,001 different words" in refusal(cli, data, "--id tag --categorical sex")


def test_gaps_take_the_median_and_one_warning_counts_them(cli):
    gaps = {1: "", 5: "NA", 9: "?", 30: "#N/A"}
    table = with_cells(with_cells(shells(), "alcohol", gaps), "rings", {2: "nan"})
    warnings = [line for line in train(cli, saved(table)).splitlines() if "missing" in line]
    assert len(warnings) == 1
    assert warnings[0].endswith("4 in column 'alcohol', 1 in column 'rings'")
    median = float(table["alcohol"].drop(list(gaps)).median())
    filled = saved(with_cells(table, "alcohol", dict.fromkeys(gaps, median)), "filled.csv")
    assert cli("predict m t.csv").out == cli("predict m", filled).out


def test_a_gap_that_appears_only_later_is_filled(cli):
    table = shells()
    train(cli, saved(table))
    later = cli("predict m", saved(with_cells(table, "alcohol", {3: ""})))
    assert "filled in missing cells: 1 in column 'alcohol'" in later.err
    median = table["alcohol"].median()
    assert later.out == cli("predict m", saved(with_cells(table, "alcohol", {3: median}))).out
    assert "'sex': filled in every cell" in cli("predict m", saved(table.assign(sex=""))).err


def test_a_column_of_gaps_is_left_out(cli):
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


def test_an_id_that_gives_the_grade_away_is_pointed_out(cli):
    table = shells().sort_values("grade").drop(columns="tag").assign(id=range(1, 61))
    assert "column 'id' counts the rows" in (warnings := train(cli, saved(table), ""))
    assert "--id" in warnings
    assert "counts the rows" not in train(cli, "t.csv", "--id id")
    assert load("m").feature_names_in_.tolist() == ["sex", "alcohol", "rings"]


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
        table[::-1].to_excel(book, sheet_name="Backwards", index=False)


def save_xls(table, name):
    book = pytest.importorskip("xlwt").Workbook()
    sheet = book.add_sheet("Shells")
    for row, cells in enumerate([table.columns, *table.astype(object).to_numpy()]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, None if pd.isna(cell) else cell)
    book.save(name)


def save_arff(table, name):
    kinds = ["string", "{I,F,M}", "real", "integer", "{low,mid,high}"]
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


def test_a_workbooks_sheet_is_named_or_chosen(cli):
    save_xlsx(shells(), "t.xlsx")
    assert "read the first sheet, 'Shells'; --sheet names another" in train(cli, "t.xlsx")
    chosen = cli("predict m t.xlsx --sheet backwards")
    assert (chosen.table(dtype=str)["tag"][0], chosen.err) == ("059", "")
    assert "--sheet chooses" in cli.refuses("predict m t.xlsx --id other")
    assert "the sheets are 'Shells', 'Backwards'" in cli.refuses("predict m t.xlsx --sheet Other")


def test_arff_declares_the_order(cli):
    save_arff(shells(), "t.arff")
    cli(f"train cnnpor t.arff --id tag {QUICK} --out m")
    assert load("m").order_.tolist() == ["low", "mid", "high"]


def test_absent_features_of_libsvm_are_0(cli, tmp_path):
    (tmp_path / "t.svm").write_text("3 1:0.5 4:2\n1 2:1\n2 3:1 4:1\n" * 8)
    (tmp_path / "new.svm").write_text("3 1:0.5\n1 2:1\n")
    cli(f"train cnnpor t.svm {QUICK} --out m")
    expected = load("m").rank_score(np.array([[0.5, 0, 0, 0], [0, 1, 0, 0]]))
    assert cli("predict m new.svm").table()["rank_score"].to_numpy() == pytest.approx(expected)


def test_a_control_character_in_a_grade_leaves_the_svg_well_formed(cli):
    table = shells().replace({"grade": {"low": "lo\x1bw"}})
    cli(f"train cnnpor {saved(table)} --id tag --order lo\x1bw,mid,high {QUICK} --out m")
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
