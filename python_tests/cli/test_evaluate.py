"""`evaluate` and `cv`: the measures, the folds and the pictures."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from ordinal_ext.cli.reports.measures import measure
from ordinal_ext.cli.reports.plots import build_figure, draw
from ordinal_ext.cli.reports.predictions import BagPredictions, GradePredictions
from ordinal_ext.training import CNNPOR, load

GRADES = "--label grade --order low,medium,high --epochs 3"
BAGS = "--label kind --bag id --max-iter 2"


def grade_predictions(truth, order, labels):
    certain = np.eye(len(order))[[order.index(label) for label in labels]]
    predictions = GradePredictions.of(order, np.array(labels), np.arange(len(labels)), certain)
    return predictions.labelled(np.array(truth))


def bag_predictions(groups=None):
    scores = np.array([0.9, 0.5, 0.7, 0.1])
    columns = {"prediction": ["yes", "no", "no", "no"], "score": scores, "margin": scores - 0.7}
    truth = np.array(["yes", "yes", "no", "no"])
    return BagPredictions(pd.DataFrame(columns), ["no", "yes"], ["yes"]).labelled(truth, groups)


def test_distances_count_steps_of_the_order():
    report = measure(grade_predictions([1, 2, 50, 50], [1, 2, 7, 9, 50], [2, 1, 50, 2]))
    per_class = report.pop("per_class")
    expected = {"accuracy": 0.25, "mae": 1.25, "macro_mae": 3.5 / 3, "qwk": 0.5417, "n": 4}
    assert report == pytest.approx(expected | {"rps": 1.25 / 4, "ece": 0.75}, abs=1e-4)
    assert per_class["50"] == {"n": 2, "recall": 0.5, "mae": 1.5}
    assert per_class["7"] == {"n": 0, "recall": None, "mae": None}


def test_kappa_is_null_where_it_is_undefined():
    assert measure(grade_predictions([1, 1], [1, 2], [1, 1]))["qwk"] is None


def test_measures_of_one_task():
    report = measure(bag_predictions())
    ranking = {"pos_at_top": 0.5, "auc": 0.75, "tpr_at_1_percent_fpr": 0.5, "tpr": 0.5, "fpr": 0}
    assert report["per_class"]["yes"].items() >= {"n": 2, "recall": 0.5, **ranking}.items()
    assert report.items() >= {"accuracy": 0.75, "n": 4, **ranking}.items()


def test_a_groups_bags_count_as_one_in_the_interval_of_a_rate():
    assert measure(bag_predictions())["fpr_interval"] == pytest.approx([0, 1 - 0.025**0.5])
    assert measure(bag_predictions(list("abcc")))["fpr_interval"] == pytest.approx([0, 0.975])


def test_evaluate_grades(cli, grade_model, grade_table, tmp_path):
    table = pd.read_csv(grade_table)
    table["grade"] = np.random.default_rng(0).permutation(table["grade"])
    table.to_csv(tmp_path / "t.csv", index=False)
    predicted = cli("predict", grade_model, grade_table).table()["prediction"]
    report = cli("evaluate", grade_model, tmp_path / "t.csv", "--json").json()
    assert list(report) == [
        "accuracy",
        "mae",
        "macro_mae",
        "qwk",
        "rps",
        "ece",
        "n",
        "per_class",
        "seen_in_training",
        "better_decodings",
    ]
    order = list(report["per_class"])
    assert order == ["low", "medium", "high"]
    kappa = cohen_kappa_score(table["grade"], predicted, labels=order, weights="quadratic")
    assert report["qwk"] == pytest.approx(kappa)
    assert f"{kappa:.3f}" in cli("evaluate", grade_model, tmp_path / "t.csv").out


def test_evaluate_bags_averages_the_classes_that_are_present(cli, bag_model, bag_table, tmp_path):
    table = pd.read_csv(bag_table).query("kind != 'z'")
    table.loc[table["id"].isin(["b60", "b57"]), "kind"] = "y"
    table.to_csv(tmp_path / "t.csv", index=False)
    scores = cli("predict", bag_model, tmp_path / "t.csv").table()
    truth = table.groupby("id", sort=False)["kind"].first()
    report = cli("evaluate", bag_model, tmp_path / "t.csv", "--json").json()
    assert report["fpr"] == pytest.approx(np.mean([c["fpr"] for c in report["per_class"].values()]))
    aucs = [roc_auc_score(truth == kind, scores[f"score_{kind}"]) for kind in "xy"]
    assert (report["auc"], report["n"]) == (pytest.approx(np.mean(aucs)), 40)
    assert report["per_class"]["z"]["auc"] is None


def test_evaluate_a_folder_and_plot(cli, photo_model, photos, tmp_path):
    report = cli("evaluate", photo_model, photos, "--json --plot", tmp_path / "p.png").json()
    assert [entry["n"] for entry in report["per_class"].values()] == [6, 6, 6]
    with Image.open(tmp_path / "p.png") as picture:
        assert picture.format == "PNG"


def test_the_picture_of_grades():
    predictions = grade_predictions(["$^$", "$^$", "a"], ["$^$", "b", "a"], ["a"] * 3)
    matrix, scores, _ = build_figure(predictions).axes
    counts = {(*t.get_position(), t.get_text()) for t in matrix.texts if t.get_text() != "0"}
    assert counts == {(2, 0, "2"), (2, 2, "1")}
    assert [line.get_ydata().tolist() for line in scores.lines[:3]] == [[0, 1], [], [2]]
    assert b"<svg" in draw(predictions, ".svg")


def test_the_picture_of_bags():
    roc, scores = build_figure(bag_predictions()).axes
    assert roc.get_xscale() == "log"
    assert roc.get_legend().texts[0].get_text() == " yes: 0.500"
    assert scores.lines[0].get_ydata() == pytest.approx([0, -0.6])
    assert scores.lines[1].get_ydata() == pytest.approx([0.2, -0.2])


def test_validation_data_picks_the_epoch(cli, grade_table, tmp_path):
    pd.read_csv(grade_table).iloc[::2, ::-1].to_csv(tmp_path / "v.csv", index=False)
    options = ("--patience 2 --valid", tmp_path / "v.csv", "--out", tmp_path / "m")
    cli("train cnnpor", grade_table, GRADES, *options)
    best = min(epoch["val_mae"] for epoch in load(tmp_path / "m").history_)
    report = cli("evaluate", tmp_path / "m", tmp_path / "v.csv", "--json").json()
    assert report["mae"] == pytest.approx(best)


def test_cv_is_stratified_and_reports_means(cli, grade_table, tmp_path):
    options = ("--folds 3 --json --predictions", tmp_path / "p.csv")
    report = cli("cv cnnpor", grade_table, GRADES, *options).json()
    written = pd.read_csv(tmp_path / "p.csv")
    assert written["label"].equals(pd.read_csv(grade_table)["grade"])
    assert (pd.crosstab(written["fold"], written["label"]) == 10).all(axis=None)
    accuracies = (written["prediction"] == written["label"]).groupby(written["fold"]).mean()
    assert [fold["accuracy"] for fold in report["folds"]] == accuracies.tolist()
    assert (report["accuracy"], report["n"]) == (pytest.approx(accuracies.mean()), 90)


def test_cv_on_given_folds_trains_without_them(cli, grade_table, tmp_path):
    table = pd.read_csv(grade_table)
    X, y = table.drop(columns="grade").to_numpy(), table["grade"].to_numpy()
    # Fold 2 holds every high grade, so its model has never seen one.
    part = np.where((y == "high") | (table.index < 30), 2, 10)
    table.assign(part=part).to_csv(tmp_path / "t.csv", index=False)
    options = ("--fold part --json --predictions", tmp_path / "p", "--checkpoint", tmp_path / "c")
    report = cli("cv cnnpor", tmp_path / "t.csv", GRADES, *options).json()
    assert [(fold["fold"], fold["n"]) for fold in report["folds"]] == [("2", 50), ("10", 40)]
    model = CNNPOR(order=["low", "medium", "high"], epochs=3, random_state=0)
    expected = model.fit(X[part == 10], y[part == 10]).rank_score(X[part == 2])
    assert pd.read_csv(tmp_path / "p")["rank_score"][part == 2].to_numpy() == pytest.approx(
        expected
    )
    assert cli("cv cnnpor", tmp_path / "t.csv", GRADES, *options).json() == report


def test_cv_keeps_each_group_of_bags_in_one_fold(cli, bag_table, tmp_path):
    table = pd.read_csv(bag_table)
    table["site"] = "s" + (table["id"].str[1:].astype(int) % 7).astype(str)
    table.to_csv(tmp_path / "t.csv", index=False)
    options = ("--folds 3 --group site --predictions", tmp_path / "p.csv")
    assert "pos_at_top" in cli("cv convmpt", tmp_path / "t.csv", BAGS, *options).out
    written = pd.read_csv(tmp_path / "p.csv")
    assert written["bag"].tolist() == table["id"].unique().tolist()
    joined = table.merge(written, left_on="id", right_on="bag")
    assert (joined.groupby("site")["fold"].nunique() == 1).all()
    assert joined["fold"].nunique() == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--folds 1", "cannot make 1 folds"),
        ("--folds 3 --group one", "allows at most 1"),
        ("--fold one", "one value only"),
        ("--fold two --group one", "group '1' is in folds '1' and '2'"),
        ("--fold two", "fold 2 holds every example of 'c'"),
        ("--fold two --folds 2", "not allowed with"),
        ("--patience 2", "cv holds none out"),
    ],
)
def test_impossible_folds(cli, tmp_path, options, cause):
    (tmp_path / "t.csv").write_text(
        "id,kind,one,two,x\n1,a,1,1,0\n2,b,1,1,1\n3,a,1,2,0\n4,b,1,2,1\n5,c,1,2,2\n"
    )
    assert cause in cli.refuses("cv convmpt", tmp_path / "t.csv", BAGS, options)
