"""Grades to act on: calibration, intervals, decodings, weights, bags and the pictures."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ordinal_ext import metrics
from ordinal_ext.cli.reports.decodings import better_decodings
from ordinal_ext.cli.reports.plots import build_figure
from ordinal_ext.cli.reports.predictions import GradePredictions
from ordinal_ext.data.images import Photos
from ordinal_ext.training import CNNPOR, load

ORDER = ["low", "medium", "high"]
GRADES = "--label grade --order low,medium,high --epochs 3"


@pytest.fixture(scope="module")
def held_out(folder, grade_table):
    pd.read_csv(grade_table).eval("b = -b").to_csv(folder / "held_out.csv", index=False)
    return folder / "held_out.csv"


def test_calibrate_then_predict_and_measure_intervals(cli, grade_model, held_out, tmp_path):
    table, noisy, new = pd.read_csv(held_out), tmp_path / "noisy.csv", tmp_path / "new"
    table.loc[::4, "grade"] = "medium"
    table.to_csv(noisy, index=False)
    assert "promise nothing" in cli("predict", grade_model, noisy, "--interval 0.9").err
    assert "coverage up to 0.989" in cli("calibrate", grade_model, noisy, "--out", new).err

    result = cli("predict", new, noisy, "--interval 0.9")
    written, model = result.table(), load(grade_model).calibrate(table, table["grade"])
    assert result.err == ""
    assert list(written) == [*cli("predict", new, noisy).table(), "low", "high"]
    assert (written[["low", "high"]].T.to_numpy() == model.predict_interval(table)).all()

    report = cli("evaluate", new, noisy, "--interval 0.9 --json").json()
    low, true, high = (c.map(ORDER.index) for c in (written.low, table.grade, written.high))
    assert report["coverage"] == pytest.approx(true.between(low, high).mean())
    assert report["width"] == pytest.approx((high - low + 1).mean())
    assert report["coverage"] >= 0.9
    proba = model.predict_proba(table)
    rps = metrics.ranked_probability_score(table["grade"], proba, order=ORDER)
    ece = metrics.calibration_error(table["grade"], proba)
    assert (report["rps"], report["ece"]) == pytest.approx((rps, ece))
    assert f"rps {rps:.3f} and ece {ece:.3f}" in cli("evaluate", new, noisy).out


def test_a_plain_model_gets_kappas_cuts_from_calibrate(cli, grade_table, held_out, tmp_path):
    plain, new = tmp_path / "plain", tmp_path / "new"
    cli("train cnnpor", grade_table, GRADES, "--recipe plain --out", plain)
    assert "calibrate" in cli.refuses("predict", plain, grade_table, "--decode kappa")
    assert "calibrate" in cli.refuses("predict", plain, held_out, "--interval 0.9")
    assert "training" in cli.refuses("calibrate", plain, grade_table, "--out", new)
    cli("calibrate", plain, held_out, "--decode kappa --out", new)
    assert load(new).decode == "kappa"
    chosen = cli("evaluate", new, grade_table, "--json").json()
    assert chosen["qwk"] > 0.8


@pytest.mark.parametrize("coverage", ["0", "1", "90", "90%", "nan"])
def test_a_coverage_is_a_share(cli, grade_model, grade_table, coverage):
    assert "like 0.9" in cli.refuses("predict", grade_model, grade_table, "--interval", coverage)


@pytest.mark.parametrize("option", ["--interval 0.9", "--decode median"])
def test_classes_of_bags_have_no_order(cli, bag_model, bag_table, option):
    assert "is for the grades" in cli.refuses("predict", bag_model, bag_table, option)


def test_with_many_grades_the_report_names_the_median(cli, tmp_path):
    rng, data, model = np.random.default_rng(0), tmp_path / "ages.csv", tmp_path / "model"
    x = rng.uniform(0, 71, 900)
    ages = (x + rng.normal(0, 14, 900)).round().clip(0, 71).astype(int)
    pd.DataFrame({"x": x, "label": ages}).to_csv(data, index=False)
    cli("train cnnpor", data, "--epochs 3 --out", model)
    now, then = (cli("evaluate", model, data, "--json", o).json() for o in ("", "--decode median"))
    advice = f"--decode median would give mae {then['mae']:.3f}, in place of {now['mae']:.3f}"
    assert advice in cli("evaluate", model, data).out
    assert "median" in [better["decode"] for better in now["better_decodings"]]
    assert "median" not in [better["decode"] for better in then["better_decodings"]]
    assert "--decode median would" in cli("cv cnnpor", data, "--epochs 2 --folds 2").out


@pytest.mark.parametrize(("mended", "advised"), [(53, []), (70, ["median"])])
def test_a_gain_within_the_noise_is_no_advice(mended, advised):
    # The other decoding mends some of 100 mistakes, and makes new ones in the rest of 100 rows.
    used, truth = np.arange(200) // 100, np.ones(200, dtype=int)
    other = np.concatenate([np.arange(100) < mended, np.arange(100) < mended]).astype(int)
    predictions = GradePredictions.of([0, 1], used, used, np.eye(2)[used], {"median": other})
    assert [better["decode"] for better in better_decodings(predictions.labelled(truth))] == advised


def test_a_column_of_weights_is_no_feature(cli, grade_table, tmp_path):
    table, weights = pd.read_csv(grade_table), np.arange(90) % 4
    table.assign(w=weights).to_csv(tmp_path / "t.csv", index=False)
    cli("train cnnpor", tmp_path / "t.csv", GRADES, "--weight w --out", tmp_path / "m")
    model = CNNPOR(order=ORDER, epochs=3, random_state=0)
    model.fit(table.drop(columns="grade"), table["grade"], sample_weight=weights)
    written = cli("predict", tmp_path / "m", grade_table).table()
    assert written["rank_score"].to_numpy() == pytest.approx(model.rank_score(table))


def test_graded_bags_from_a_table_and_from_files(cli, bag_table, tmp_path):
    bags, options = pd.read_csv(bag_table).groupby("id", sort=False), "--order x,y,z --filters 8"
    for name, bag in bags:
        np.savez(tmp_path / f"{name}.npz", rows=bag[["f", "g", "h"]], other=np.ones((2, 2)))
    bags["kind"].first().to_csv(listing := tmp_path / "list.csv")
    scores = []
    for data, reading in (bag_table, "--bag id"), (listing, "--path id --features-key rows"):
        cli("train cnnpor", data, "--label kind", reading, options, "--out", tmp_path / "m")
        assert "training" in cli.refuses("calibrate", tmp_path / "m", data, "--out", tmp_path / "n")
        written = cli("predict", tmp_path / "m", data, "--interval 0.8").table()
        assert written.iloc[:, 0].tolist() == list(bags["kind"].first().index)
        assert written["prediction"].tolist() == bags["kind"].first().tolist()
        scores.append(written["rank_score"].to_numpy())
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_cv_draws_both_kinds(cli, photos, bag_table, tmp_path):
    plot = tmp_path / "plot.svg"
    cli("cv cnnpor", photos, "--folds 2 --epochs 1 --lr 1e-9 --image-size 8 --plot", plot)
    assert "Reliability" in plot.read_text()
    assert "The worst mistakes" in plot.read_text()
    cli("cv convmpt", bag_table, "--label kind --bag id --max-iter 2 --folds 2 --plot", plot)
    assert "ROC curve" in plot.read_text()
    assert "is an input" in cli.refuses(
        "cv convmpt", bag_table, "--label kind --bag id --plot", bag_table
    )


def test_the_reliability_diagram_and_the_worst_mistakes(tmp_path):
    paths = [tmp_path / f"{row}.png" for row in range(4)]
    for row, path in enumerate(paths):
        Image.new("L", (4, 4), 10 * row).save(path)
    shares = np.array([[0.95, 0.05, 0], [0.55, 0.45, 0], [0.55, 0.15, 0.3], [0.95, 0.05, 0]])
    predictions = GradePredictions.of([0, 1, 2], np.zeros(4, dtype=int), np.zeros(4), shares)
    figure = build_figure(predictions.labelled(np.array([0, 1, 2, 1])), Photos(paths, (4, 4)))
    panels, sheet = figure.subfigs
    points = [line.get_xydata()[0] for line in panels.axes[2].lines if line.get_marker() == "o"]
    assert np.array(points) == pytest.approx(np.array([[0.55, 0], [0.95, 0.5]]))
    shown = [axes for axes in sheet.axes if axes.images]
    assert [axes.images[0].get_array()[0, 0, 0] for axes in shown] == [20, 30, 10]
    assert shown[0].get_title() == "2.png\nis 2 (p = 0.30)\npredicted 0"
