"""`train`, then `predict`: the command line agrees with Python, and its CSV is as documented."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest

from ordinal_ext.cli.reports.output import to_csv
from ordinal_ext.training import CNNPOR, ConvMPT, load

ORDER = ["low", "medium", "high"]


def bags_of(table):
    groups = pd.read_csv(table).groupby("id", sort=False)
    return [rows[["f", "g", "h"]].to_numpy() for _, rows in groups], groups["kind"].first()


def same_bits(printed, values):
    return np.array_equal(np.asarray(printed, dtype=values.dtype), values)


def test_grades_are_those_of_the_same_model_fitted_in_python(cli, grade_model, grade_table):
    table = pd.read_csv(grade_table)
    X = table.drop(columns="grade").to_numpy()
    model = CNNPOR(order=ORDER, epochs=30, random_state=0).fit(X, table["grade"])
    result = cli("predict", grade_model, grade_table)
    printed = result.table(dtype=str)
    assert list(printed) == ["prediction", "rank_score", "p_low", "p_medium", "p_high"]
    assert (printed["prediction"] == table["grade"]).mean() > 0.9
    assert printed["prediction"].tolist() == model.predict(X).tolist()
    assert same_bits(printed["rank_score"], model.rank_score(X))
    assert same_bits(printed[["p_high", "p_low", "p_medium"]], model.predict_proba(X))
    assert result.err == ""


def test_columns_go_by_name_and_labels_are_not_needed(cli, grade_model, grade_table, tmp_path):
    table = pd.read_csv(grade_table)[["constant", "b", "a"]].assign(note="wet")
    table.rename(columns=str.upper).to_csv(tmp_path / "new.tsv.gz", sep="\t", decimal=",")
    assert not cli("predict", grade_model, tmp_path / "new.tsv.gz", "--out", tmp_path / "o.csv").out
    assert (tmp_path / "o.csv").read_text() == cli("predict", grade_model, grade_table).out


def test_a_table_saved_another_way_trains_the_same_model(cli, grade_model, grade_table, tmp_path):
    table = pd.read_csv(grade_table)
    table["grade"] = table["grade"].str.title() + " "
    text = "Trial 7;;;;\r\n\r\n" + table.to_csv(sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "t.csv").write_bytes(text.encode("utf-16"))
    options = "--label Grade --order low,medium,high --epochs 30 --out"
    warnings = cli("train cnnpor", tmp_path / "t.csv", options, tmp_path / "m").err
    assert all(word in warnings for word in ("'Trial 7'", "saved index", "read 'Low' as 'low'"))
    assert cli("predict", tmp_path / "m", grade_table) == cli("predict", grade_model, grade_table)


def test_grades_are_not_renumbered_and_unseen_ones_have_no_probability(cli, tmp_path):
    (tmp_path / "t.csv").write_text("0.1,-3\n0.5,5.0\n0.9,7\n" * 10)
    cli("train cnnpor", tmp_path / "t.csv", "--order -3,4,5,7 --epochs 40 --out", tmp_path / "m")
    printed = cli("predict", tmp_path / "m", tmp_path / "t.csv").table(dtype={"prediction": str})
    assert printed["prediction"].tolist() == ["-3", "5", "7"] * 10
    assert (printed["p_4"] == 0).all()


def test_without_a_header_the_label_may_be_left_out(cli, bag_table, tmp_path):
    table = pd.read_csv(bag_table)
    table.to_csv(tmp_path / "t.csv", index=False, header=False)
    table.drop(columns="kind").to_csv(tmp_path / "new.csv", index=False, header=False)
    cli("train convmpt", tmp_path / "t.csv", "--bag 1 --label 2 --max-iter 1 --out", tmp_path / "m")
    result = cli("predict", tmp_path / "m", tmp_path / "new.csv")
    assert result.out == cli("predict", tmp_path / "m", tmp_path / "t.csv").out
    assert "by position to the model's training table, less the label" in result.err


def test_bags(cli, bag_model, bag_table):
    bags, kinds = bags_of(bag_table)
    printed = cli("predict", bag_model, bag_table).table(dtype=str)
    assert list(printed) == ["bag", "prediction", "score_x", "score_y", "score_z"]
    assert printed["bag"].tolist() == kinds.index.tolist()
    assert printed["prediction"].tolist() == kinds.tolist()
    assert same_bits(printed.iloc[:, 2:], load(bag_model).decision_function(bags))


def test_witnesses_find_the_planted_rows(cli, bag_model, bag_table, tmp_path):
    printed = cli("predict", bag_model, bag_table, "--witnesses", tmp_path / "w.csv").table()
    witnesses = pd.read_csv(tmp_path / "w.csv")
    assert list(witnesses) == ["bag", "row", "class", "share"]
    assert len(witnesses) == 3 * len(pd.read_csv(bag_table))
    shares = witnesses.set_index(["bag", "class", "row"])["share"].sort_index()
    for number, bag in printed.iterrows():
        own = shares[bag["bag"], bag["prediction"]]
        assert own.idxmax() == number % 4
        assert own.sum() == pytest.approx(bag[f"score_{bag['prediction']}"], abs=1e-4)


def test_npy_bags_of_two_classes(cli, bag_table, tmp_path):
    bags, kinds = bags_of(bag_table)
    (tmp_path / "in").mkdir()
    for number, bag in enumerate(bags):
        np.save(tmp_path / "in" / f"{number}.npy", bag)
    paths = [f"in/{number}.npy" for number in range(len(bags))]
    labels = np.where(kinds == "x", "yes", "no")
    pd.DataFrame({"file": paths, "y": labels, "note": "n"}).to_csv(tmp_path / "t.csv", index=False)
    options = "--label y --path file --max-iter 10 --out"
    assert (
        "'yes' is the positive"
        in cli("train convmpt", tmp_path / "t.csv", options, tmp_path / "m").err
    )

    printed = cli(
        "predict", tmp_path / "m", tmp_path / "t.csv", "--witnesses", tmp_path / "w"
    ).table()
    assert list(printed) == ["path", "prediction", "score"]
    assert (printed["path"].tolist(), printed["prediction"].tolist()) == (paths, labels.tolist())
    assert pd.read_csv(tmp_path / "w").iloc[1, :3].tolist() == ["in/0.npy", 1, "yes"]
    assert cli("predict", tmp_path / "m", tmp_path / "in").table()["score"].equals(printed["score"])


def test_photos_in_any_folder_or_list(cli, photo_model, photos, tmp_path):
    shutil.copytree(photos / "2_grey", tmp_path / "deep" / "er")
    (tmp_path / "list.csv").write_text("path\ndeep/er/3.png\n")
    result = cli("predict", photo_model, tmp_path)
    printed = result.table()
    assert list(printed)[:3] == ["path", "prediction", "rank_score"]
    assert list(printed)[3:] == ["p_1_dark", "p_2_grey", "p_10_bright"]
    assert printed["path"].tolist() == [str(tmp_path / f"deep/er/{n}.png") for n in range(6)]
    assert "skipped 1 file" in result.err
    for data in ("list.csv", "deep/er/3.png"):
        (score,) = cli("predict", photo_model, tmp_path / data).table()["rank_score"]
        assert score == pytest.approx(printed["rank_score"][3], abs=1e-5)


def test_a_model_fitted_on_bare_bags_goes_by_position(cli, bag_table, tmp_path):
    bags, kinds = bags_of(bag_table)
    model = ConvMPT(max_iter=2, random_state=0).fit(bags, kinds)
    model.save(tmp_path / "m")
    command = ("predict", tmp_path / "m", bag_table)
    assert "pass --bag" in cli.refuses(*command)
    assert "4 columns would be features, and the model takes 3" in cli.refuses(*command, "--bag id")
    printed = cli(*command, "--bag id --label kind").table(dtype=str)
    assert same_bits(printed.iloc[:, 2:], model.decision_function(bags))


def test_a_model_fitted_on_a_data_frame_goes_by_name(cli, grade_table, tmp_path):
    table = pd.read_csv(grade_table)
    model = CNNPOR(order=ORDER, epochs=2, random_state=0).fit(table[["b", "a"]], table["grade"])
    model.save(tmp_path / "m")
    printed = cli("predict", tmp_path / "m", grade_table).table(dtype=str)
    assert same_bits(printed["rank_score"], model.rank_score(table))
    report = cli("evaluate", tmp_path / "m", grade_table, "--label grade --json").json()
    assert report["accuracy"] == model.score(table, table["grade"])


def test_ids_are_printed_as_written_and_formulas_stay_text(cli, tmp_path):
    ids = ["07", "7", "7.0", "-7", "+1e3", "=1+1", "+A", "-B", "@x", "-inf"]
    rows = "".join(f"{id},{['-', '=ok'][i % 2]},{i % 2}\n" for i, id in enumerate(ids))
    (tmp_path / "t.csv").write_text("id,y,x\n" + rows)
    cli(
        "train convmpt",
        tmp_path / "t.csv",
        "--label y --pos-label =ok --bag id --max-iter 5 --out",
        tmp_path / "m",
    )
    result = cli("predict", tmp_path / "m", tmp_path / "t.csv", "--witnesses", tmp_path / "w")
    printed, witnesses = result.table(dtype=str), pd.read_csv(tmp_path / "w", dtype=str)
    expected = ids[:5] + ["'" + id for id in ids[5:]]
    assert printed["bag"].tolist() == witnesses["bag"].tolist() == expected
    assert set(printed["prediction"]) == {"'-", "'=ok"}
    assert set(witnesses["class"]) == {"'=ok"}


def test_line_breaks_in_an_id_cannot_start_a_row():
    ids = ["a\r=1", "b\n=1", 'c,"=1']
    assert pd.read_csv(io.BytesIO(to_csv(pd.DataFrame({"bag": ids}))))["bag"].tolist() == ids
