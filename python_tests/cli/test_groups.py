"""Patients: no split parts one, promises count them, and a model knows those it was trained on."""

import numpy as np
import pandas as pd
import pytest

from ordinal_ext.training import CNNPOR, load

QUICK = "--recipe plain --epochs 40"
SLIDES = "--bag slide --max-iter 10"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def patients(first, count, copies):
    """Near copies of each patient's row, under a label of noise."""
    rows = []
    for number in range(first, first + count):
        rng = np.random.default_rng(number)
        own = pd.DataFrame(rng.normal(size=8) + rng.normal(0, 0.05, (copies, 8))).add_prefix("x")
        rows.append(own.assign(patient=f"P{number}", label=number % 2))
    return pd.concat(rows, ignore_index=True)


def slides(name, first, count, copies=2, skip=0):
    """Each row is a bag."""
    table = patients(first, count, copies + skip).groupby("patient").tail(copies)
    table.rename_axis("slide").to_csv(name)
    return name


def test_cv_does_not_split_an_id_that_repeats(cli):
    patients(0, 120, 5).to_csv("t.csv", index=False)
    report = cli(f"cv cnnpor t.csv --id patient {QUICK} --folds 3 --json --predictions p").json()
    assert report["accuracy"] < 0.65
    assert (pd.read_csv("p").groupby("patient")["fold"].nunique() == 1).all()


@pytest.mark.parametrize("command", ["train cnnpor t.csv --out m", "cv cnnpor t.csv --folds 2"])
@pytest.mark.parametrize("option", ["--group", "--id"])
def test_fit_is_given_the_groups(cli, monkeypatch, command, option):
    (table := patients(0, 12, 3)).to_csv("t.csv", index=False)
    fit, agree = CNNPOR.fit, []

    def spy(model, X, *others, groups):
        agree.append(groups == table["patient"][X.index - 2].tolist())
        return fit(model, X, *others, groups=groups)

    monkeypatch.setattr(CNNPOR, "fit", spy)
    cli(command, option, "patient --epochs 1")
    assert set(agree) == {True}


@pytest.mark.parametrize("option", ["--group", "--id"])
def test_calibrate_counts_the_groups_of_the_column_that_training_had(cli, option):
    cli("train convmpt", slides("t.csv", 0, 120), SLIDES, option, "patient --out m")
    calibrate = "--fpr 0.05 --out new"
    few = cli.refuses("calibrate m", slides("few.csv", 200, 24, copies=5), calibrate)
    assert "59" in few
    assert "groups" in few
    assert "training" in cli.refuses("calibrate m", slides("old.csv", 0, 120, skip=2), calibrate)
    assert "in 120 groups" in cli("calibrate m", slides("new.csv", 200, 120), calibrate).err
    assert load("new").metadata_ == load("m").metadata_

    pd.read_csv("new.csv").rename(columns={"patient": "who"}).to_csv("who.csv", index=False)
    assert "no column 'patient' for --group" in cli.refuses("calibrate m who.csv", calibrate)
    cli("calibrate m who.csv --group who", calibrate)
    cli("predict m who.csv")


def test_evaluate_says_first_how_much_training_saw(cli):
    cli("train convmpt", slides("t.csv", 0, 100), SLIDES, "--group patient --out m")
    for skip in (0, 2):  # the very slides, or others of the same patients
        half = slides("half.csv", 50, 100, skip=skip)
        seen = cli("evaluate m", half, "--json").json()["seen_in_training"]
        assert seen == pytest.approx(0.5, abs=0.12)
        assert "were seen in training" in cli("evaluate m", half).out.splitlines()[0]
    fresh = cli("evaluate m", slides("new.csv", 200, 100), "--json")
    assert (fresh.json()["seen_in_training"], fresh.err) == (0, "")


def test_a_slide_that_is_listed_twice_is_refused_wherever_it_would_count_twice(cli):
    for number in range(8):
        np.save(f"{number}.npy", np.random.default_rng(number).normal(size=(3, 2)))
    sheet = pd.DataFrame({"slide": range(8), "label": [0, 1] * 4})
    sheet.to_csv("t.csv", index=False)
    pd.concat([sheet, sheet]).to_csv("twice.csv", index=False)
    cli("train convmpt t.csv --path slide --max-iter 1 --out m")
    for command in (
        "cv convmpt twice.csv --path slide",
        "train convmpt twice.csv --path slide --out new",
        "calibrate m twice.csv --fpr 0.5 --out new",
    ):
        assert "line 2 and line 10 are the same file" in cli.refuses(command)
    assert len(cli("predict m twice.csv").table()) == 16
