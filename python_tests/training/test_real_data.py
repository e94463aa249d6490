"""The defaults on public data. The figures in the docs are those that `pytest -s` prints here."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold, cross_validate

from ordinal_ext.training import CNNPOR, ConvMPT
from python_tests.training.processes import in_processes

pytestmark = pytest.mark.slow


def read_bags(table, bag, label):
    groups = table.groupby(bag, sort=False)
    features = table.drop(columns=[bag, label]).to_numpy()
    labels = groups[label].first()
    return [features[groups.indices[name]] for name in labels.index], labels.to_numpy()


def digits(data_dir, solver):
    train, test = (
        read_bags(pd.read_csv(data_dir / f"spoken_arabic_digits/{part}.csv.gz"), "bag", "digit")
        for part in ("train", "test")
    )
    return ConvMPT(window=9, solver=solver, random_state=0).fit(*train).score(*test)


def red_wine(data_dir):
    table = pd.read_csv(data_dir / "wine_quality/red.csv")
    scores = cross_validate(
        CNNPOR(random_state=0),
        table.drop(columns="quality"),
        table["quality"],
        cv=StratifiedKFold(5, shuffle=True, random_state=0),
        scoring=["accuracy", "neg_mean_absolute_error"],
    )
    return scores["test_accuracy"].mean(), -scores["test_neg_mean_absolute_error"].mean()


@pytest.mark.parametrize(("solver", "processes"), [("dual", 1), ("dual", 2), ("minibatch", 1)])
def test_spoken_digits_of_new_speakers(data_dir, tmp_path, solver, processes):
    pos_at_top = in_processes(processes, tmp_path / "group", digits, data_dir, solver)[0]
    print(f"digits, {solver}, {processes} processes: Pos@Top {pos_at_top:.3f}")
    assert pos_at_top >= (0.95 if solver == "dual" else 0.9)


@pytest.mark.parametrize("processes", [1, 2])
def test_red_wine(data_dir, tmp_path, processes):
    accuracy, mae = in_processes(processes, tmp_path / "group", red_wine, data_dir)[0]
    print(f"red wine, {processes} processes: accuracy {accuracy:.3f}, MAE {mae:.3f}")
    assert accuracy >= 0.58
    assert mae <= 0.46


def test_musk(data_dir):
    bags, y = read_bags(pd.read_csv(data_dir / "musk/musk1.csv", header=None), 1, 0)
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0)
    scores = cross_validate(ConvMPT(random_state=0), bags, y, cv=folds, scoring="roc_auc")
    print(f"musk: AUC {np.mean(scores['test_score']):.3f}")
    assert np.mean(scores["test_score"]) >= 0.88
