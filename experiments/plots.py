"""The figures of the tables that have one."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator


def _training_size(axes: Axes, frame: pd.DataFrame) -> None:
    for method, cells in frame.groupby("method", sort=False):
        errors = cells.groupby("rows")["mae"]
        axes.errorbar(errors.mean().index, errors.mean(), errors.std(), capsize=3, label=method)
    sizes = frame["rows"].unique()
    axes.set(xscale="log", xlabel="training rows", ylabel="test MAE")
    axes.set_xticks(sizes, sizes)
    axes.xaxis.set_minor_locator(NullLocator())


def _photos(axes: Axes, frame: pd.DataFrame) -> None:
    for method, accuracy in zip(frame["method"], frame["curves.accuracy"], strict=True):
        axes.plot(np.arange(len(accuracy)) + 1, 1 - np.array(accuracy), label=method)
    axes.set(xlabel="epoch", ylabel="error on the training batches", ylim=(0, None))


def _shared_filters(axes: Axes, frame: pd.DataFrame) -> None:
    for method, cells in frame.groupby("method", sort=False):
        runs = np.array(cells["objective"].tolist())
        rounds = np.arange(runs.shape[1]) + 1
        axes.plot(rounds, runs.mean(0), label=method)
        axes.fill_between(rounds, runs.min(0), runs.max(0), alpha=0.25)
    axes.set(xlabel="round", ylabel="objective, summed over classes", yscale="log")


# For each table: the column that makes the panels, and what draws one.
PLOTS: dict[str, tuple[str, Callable[[Axes, pd.DataFrame], None]]] = {
    "training_size": ("set", _training_size),
    "photos": ("backbone", _photos),
    "shared_filters": ("set", _shared_filters),
}


def draw(name: str, frame: pd.DataFrame, path: Path) -> None:
    column, draw_panel = PLOTS[name]
    panels = frame.groupby(column, sort=False)
    figure = Figure(figsize=(3.6 * len(panels), 3), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, cells) in zip(row, panels, strict=True):
        draw_panel(axes, cells)
        axes.set_title(title)
    row[0].legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=80, metadata={"Software": None})
