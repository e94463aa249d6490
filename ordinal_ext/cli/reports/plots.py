"""The pictures that `--plot` draws."""

import io
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray
from sklearn.metrics import ConfusionMatrixDisplay, roc_curve

from ordinal_ext import metrics
from ordinal_ext.cli.reports.predictions import BagPredictions, GradePredictions, Predictions
from ordinal_ext.cli.reports.rates import CONFIDENCE, Rate
from ordinal_ext.data.images import Photos

_MOST_NAMES = 20  # along an axis, or in a legend
_SHEET = 2, 6  # lines and columns of photos
_BINS = 10
_POSITIVE, _NEGATIVE = "tab:blue", "tab:orange"


def draw(predictions: Predictions, suffix: str, photos: Photos | None = None) -> bytes:
    """A PNG, unless the file's `suffix` asks for SVG or PDF."""
    with matplotlib.rc_context({"text.parse_math": False}):  # A grade may be "$$".
        picture = io.BytesIO()
        file_format = suffix[1:].lower() if suffix.lower() in (".svg", ".pdf") else "png"
        build_figure(predictions, photos).savefig(picture, format=file_format, dpi=110)
    return picture.getvalue()


def build_figure(predictions: Predictions, photos: Photos | None = None) -> Figure:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    if isinstance(predictions, BagPredictions):
        left, right = figure.subplots(1, 2)
        _roc_curves(left, predictions)
        _margins(right, predictions)
        return figure
    assert isinstance(predictions, GradePredictions)
    figure.set_size_inches(14.5, 4.8)
    panels: Figure | SubFigure = figure
    if photos is not None and (predictions["label"] != predictions["prediction"]).any():
        figure.set_size_inches(14.5, 9.6)
        panels, sheet = figure.subfigures(2, squeeze=False).ravel()
        _worst_mistakes(sheet, predictions, photos)
    left, middle, right = panels.subplots(1, 3)
    _confusion_matrix(left, predictions)
    _rank_scores(middle, predictions)
    _reliability(right, predictions)
    return figure


def _confusion_matrix(axes: Axes, predictions: GradePredictions) -> None:
    grades = predictions.classes
    ConfusionMatrixDisplay.from_predictions(
        predictions.indices("label"),
        predictions.indices("prediction"),
        labels=range(len(grades)),
        include_values=len(grades) <= _MOST_NAMES,
        values_format="d",
        text_kw={"size": 10 if len(grades) <= 10 else 7},
        cmap="Blues",
        colorbar=False,
        ax=axes,
    )
    _name_columns(axes, grades)
    axes.set_yticks(*_ticks(grades))
    axes.set(title="Confusion matrix", xlabel="predicted grade", ylabel="true grade")


def _rank_scores(axes: Axes, predictions: GradePredictions) -> None:
    grades = predictions.classes
    truth = predictions.indices("label")
    scores = [predictions["rank_score"][truth == index] for index in range(len(grades))]
    for place, values in enumerate(scores):
        _strip(axes, place, 0.2, values, _POSITIVE)
    axes.boxplot(
        scores,
        positions=range(len(grades)),
        widths=0.6,
        showfliers=False,
        medianprops={"color": "black", "linewidth": 2},
    )
    _name_columns(axes, grades)
    axes.set(title="Rank score by grade", xlabel="true grade", ylabel="rank score")


def _reliability(axes: Axes, predictions: GradePredictions) -> None:
    """The bins are those of `calibration_error`."""
    shares, truth = predictions.probabilities, predictions.indices("label")
    confidence, right = shares.max(1), shares.argmax(1) == truth
    bins = np.searchsorted(np.arange(1, _BINS) / _BINS, confidence)
    for rows in (bins == each for each in np.unique(bins)):
        x, rate = confidence[rows].mean(), Rate.of(right[rows], predictions["group"][rows])
        axes.plot([x, x], rate[1:], "-_", x, rate[0], "o", color=_POSITIVE, linewidth=1)
        axes.text(x, 1.03, f"{rows.sum():,}", ha="center", size="x-small", color="dimgrey")
    axes.plot([0, 1], [0, 1], ":", color="grey")
    error = metrics.calibration_error(truth, shares, labels=np.arange(shares.shape[1]), bins=_BINS)
    axes.set(
        title=f"Reliability, with counts: ece {error:.3f}",
        xlabel="probability of the likeliest grade",
        ylabel=f"how often it is right, with {CONFIDENCE:.0%} intervals",
        xlim=(0, 1.03),
        ylim=(-0.02, 1.09),
    )
    axes.grid(alpha=0.3)


def _worst_mistakes(sheet: SubFigure, predictions: GradePredictions, photos: Photos) -> None:
    """The furthest from the truth, and among equals those that gave it the least probability."""
    true = predictions.indices("label")
    errors = np.abs(true - predictions.indices("prediction"))
    chances = predictions.probabilities[np.arange(len(true)), true]
    cells = sheet.subplots(*_SHEET).ravel()
    for axes in cells:
        axes.set_axis_off()
    for axes, row in zip(
        cells, np.lexsort((chances, -errors))[: errors.astype(bool).sum()], strict=False
    ):
        axes.imshow(photos[row].permute(1, 2, 0).numpy())
        lines = [
            _short(Path(photos.paths[row]).name),
            f"is {_short(predictions['label'][row])} (p = {chances[row]:.2f})",
            f"predicted {_short(predictions['prediction'][row])}",
        ]
        axes.set_title("\n".join(lines), size="small")
    sheet.suptitle("The worst mistakes")


def _roc_curves(axes: Axes, predictions: BagPredictions) -> None:
    # A log axis has no 0, so the curves start at half a false positive, at the height of Pos@Top.
    left_edge = 0.5 / len(predictions.frame)
    for task in predictions.tasks:
        positive, margins = predictions["label"] == task, predictions.of_task("margin", task)
        if positive.any() and not positive.all():
            false_rate, true_rate, _ = roc_curve(positive, margins)
            at_top = true_rate[false_rate == 0].max()
            label = f" {_short(task)}: {at_top:.3f}"
            (curve,) = axes.plot(np.maximum(false_rate, left_edge), true_rate, label=label)
            groups = predictions["group"]
            false, true = (Rate.of(margins[s] > 0, groups[s]) for s in (~positive, positive))
            _rates_at_cutoff(axes, false, true, left_edge, curve.get_color())
    curves = len(axes.get_legend_handles_labels()[0])
    if predictions.promise:
        fpr = max(left_edge, predictions.promise["fpr"])
        axes.axvline(fpr, color="black", linewidth=1, linestyle="--")
        note = f"promised: {predictions.promise['fpr']:g}"
        axes.annotate(note, (fpr, 0.3), (4, 0), textcoords="offset points", rotation=90, size=8)
    chance = np.geomspace(left_edge, 1)
    axes.plot(chance, chance, ":", color="grey")
    axes.set(
        title=f"ROC curve, and the rates at the cutoff with {CONFIDENCE:.0%} intervals",
        xlabel="false-positive rate",
        ylabel="true-positive rate",
        xscale="log",
        xlim=(left_edge, 1),
        ylim=(0, 1.02),
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid(alpha=0.3)
    if 0 < curves <= _MOST_NAMES:
        axes.legend(title="class: Pos@Top", fontsize="small", ncols=1 + (curves + 1) // 7)


def _rates_at_cutoff(axes: Axes, false: Rate, true: Rate, left_edge: float, colour: Any) -> None:
    (x, *across), (y, *up) = np.maximum(false, left_edge), true
    axes.plot(across, [y, y], "-|", [x, x], up, "-_", color=colour, linewidth=1, markersize=5)
    axes.plot(x, y, "o", color=colour, markeredgecolor="white", clip_on=False, zorder=3)


def _margins(axes: Axes, predictions: BagPredictions) -> None:
    for place, task in enumerate(predictions.tasks):
        truth, margins = predictions["label"], predictions.of_task("margin", task)
        _strip(axes, place - 0.2, 0.15, margins[truth != task], _NEGATIVE)
        _strip(axes, place + 0.2, 0.15, margins[truth == task], _POSITIVE)
    axes.plot([], [], "o", color=_POSITIVE, label="bags of the class")
    axes.plot([], [], "o", color=_NEGATIVE, label="other bags")
    cutoff = "calibrated cutoff" if predictions.promise else "cutoff, not calibrated"
    axes.axhline(0, color="black", linewidth=1, label=cutoff)
    _name_columns(axes, predictions.tasks)
    axes.set(title="Scores around the cutoff", xlabel="class", ylabel="margin")
    axes.legend(fontsize="small", ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.13))


def _strip(axes: Axes, centre: float, spread: float, values: NDArray[Any], colour: str) -> None:
    jitter = np.random.default_rng(0).uniform(-spread, spread, len(values))
    axes.plot(centre + jitter, values, "o", color=colour, ms=4, mew=0, alpha=0.6, zorder=1)


def _name_columns(axes: Axes, labels: list[Any]) -> None:
    places, names = _ticks(labels)
    if len(names) * max(map(len, names)) > 36:
        axes.set_xticks(places, names, rotation=30, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(places, names)


def _ticks(labels: list[Any]) -> tuple[range, list[str]]:
    places = range(0, len(labels), -(-len(labels) // _MOST_NAMES))
    return places, [_short(labels[place]) for place in places]


def _short(label: Any) -> str:
    # XML, and so SVG, cannot hold control characters.
    text = "".join(c if c.isprintable() else "\ufffd" for c in " ".join(str(label).split()))
    return text if len(text) <= 20 else text[:19] + "…"
