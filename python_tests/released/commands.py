"""The commands whose models and checkpoints are stored. Their files must never change."""

import contextlib
import io
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from ordinal_ext.cli import main
from python_tests.released import estimators


def printed(*words):
    out = io.StringIO()
    with contextlib.redirect_stdout(out):
        assert main(list(map(str, words))) == 0
    return out.getvalue()


def written(frame, path):
    frame.to_csv(path, index=False)
    return path


def table(folder, seed):
    X, y = estimators.frame(folder, seed)
    return written(X.assign(note="none", grade=y), folder / f"{seed}.csv")


def mixed_table(folder, seed):
    X, y = estimators.mixed_frame(folder, seed)
    names = [f"p{seed}-{row}" for row in range(len(X))]
    return written(X.assign(name=names, grade=y), folder / f"{seed}.csv")


def photo_folder(folder, seed):
    for path, grade in zip(*estimators.photos(folder, seed), strict=True):
        home = folder / str(seed) / estimators.WORDS[grade]
        home.mkdir(parents=True, exist_ok=True)
        path.replace(home / path.name)
    return folder / str(seed)


def bag_table(folder, seed):
    numbered = enumerate(zip(*estimators.bag_frames(folder, seed), strict=True))
    rows = pd.concat(bag.assign(id=f"b{index}", active=label) for index, (bag, label) in numbered)
    return written(rows, folder / f"{seed}.csv")


def bag_list(folder, seed):
    paths, y = estimators.bag_files(folder, seed)
    listed = pd.DataFrame({"file": [path.name for path in paths], "active": y})
    return written(listed, folder / f"{seed}.csv")


class Command(NamedTuple):
    kind: str
    data: Callable
    options: str

    def train(self, folder, model, *more):
        data = self.data(folder, seed=0)
        printed("train", self.kind, data, *self.options.split(), "--out", model, *more)

    def predictions(self, model, folder):
        text = printed("predict", model, self.data(folder, seed=2))
        columns = pd.read_csv(io.StringIO(text.replace(str(folder), "."))).head(8)
        return {"columns": list(columns), "cells": columns.to_numpy().tolist()}


_GRADES = "--order low,medium,high --epochs 6 --device cpu"
_MIXED = "--label grade --id name --categorical code"
_BAGS = "--label active --filters 12 --max-iter 6 --tol 1e-9 --device cpu"
COMMANDS = {
    "0.1.0": {
        "table": Command("cnnpor", table, f"--label grade --drop note {_GRADES}"),
        "photo-folder": Command("cnnpor", photo_folder, _GRADES),
        "bag-table": Command("convmpt", bag_table, f"--bag id --window 2 {_BAGS}"),
        "bag-list": Command("convmpt", bag_list, f"--path file --solver minibatch {_BAGS}"),
    },
    "0.2.0": {
        "table": Command("cnnpor", mixed_table, f"{_MIXED} {_GRADES}"),
        "bag-table": Command("convmpt", bag_table, f"--bag id --pos-label no {_BAGS}"),
        "bag-list": Command("convmpt", bag_list, f"--path file --pool-top 2 {_BAGS}"),
    },
}
CHECKPOINTED = {"0.1.0": ["table", "bag-table", "bag-list"], "0.2.0": ["table", "bag-table"]}
