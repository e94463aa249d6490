"""The pictures that `evaluate --plot` draws."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from ordinal_ext.cli.alarms import CONFIDENCE, Rate
from ordinal_ext.cli.predictions import BagPredictions, GradePredictions, Predictions

_MOST_NAMES = 20  # along an axis, or in a legend
_POSITIVE, _NEGATIVE = "tab:blue", "tab:orange"


def draw(truth: NDArray[Any], predictions: Predictions, suffix: str) -> bytes:
    """A PNG, unless the file's `suffix` asks for SVG or PDF."""
    with matplotlib.rc_context({"text.parse_math": False}):  # A grade may be "$$".
        picture = io.BytesIO()
        file_format = suffix[1:].lower() if suffix.lower() in (".svg", ".pdf") else "png"
        build_figure(truth, predictions).savefig(picture, format=file_format, dpi=110)
    return picture.getvalue()


def build_figure(truth: NDArray[Any], predictions: Predictions) -> Figure:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    if isinstance(predictions, GradePredictions):
        _confusion_matrix(left, truth, predictions)
        _rank_scores(right, truth, predictions)
    else:
        _roc_curves(left, truth, predictions)
        _margins(right, truth, predictions)
    return figure


def _confusion_matrix(axes: Axes, truth: NDArray[Any], predictions: GradePredictions) -> None:
    grades = predictions.classes
    place = {grade: index for index, grade in enumerate(grades)}
    counts = np.zeros((len(grades), len(grades)), dtype=int)
    for true, predicted in zip(truth.tolist(), predictions.labels.tolist(), strict=True):
        counts[place[true], place[predicted]] += 1
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(grades) <= _MOST_NAMES:
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.55 else "black"
            size = 10 if len(grades) <= 10 else 7
            axes.text(
                column, row, counts[row, column], ha="center", va="center", color=colour, size=size
            )
    _name_columns(axes, grades)
    axes.set_yticks(*_ticks(grades))
    axes.set(
        title="Confusion matrix, shaded by share of the row",
        xlabel="predicted grade",
        ylabel="true grade",
    )


def _rank_scores(axes: Axes, truth: NDArray[Any], predictions: GradePredictions) -> None:
    grades = predictions.classes
    scores = [predictions.rank_scores[truth == grade] for grade in grades]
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


def _roc_curves(axes: Axes, truth: NDArray[Any], predictions: BagPredictions) -> None:
    # A log axis has no 0, so the curves start at half a false positive, at the height of Pos@Top.
    left_edge = 0.5 / len(truth)
    for task, margins in predictions.margins.items():
        positive = truth == task
        if positive.any() and not positive.all():
            false_rate, true_rate, _ = roc_curve(positive, margins)
            at_top = true_rate[false_rate == 0].max()
            label = f" {_short(task)}: {at_top:.3f}"
            (curve,) = axes.plot(np.maximum(false_rate, left_edge), true_rate, label=label)
            _rates_at_cutoff(axes, margins > 0, positive, left_edge, curve.get_color())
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


def _rates_at_cutoff(
    axes: Axes,
    alarms: NDArray[np.bool_],
    positive: NDArray[np.bool_],
    left_edge: float,
    colour: Any,
) -> None:
    false, true = (Rate.of(int(alarms[s].sum()), int(s.sum())) for s in (~positive, positive))
    (x, *across), (y, *up) = np.maximum(false, left_edge), true
    axes.plot(across, [y, y], "-|", [x, x], up, "-_", color=colour, linewidth=1, markersize=5)
    axes.plot(x, y, "o", color=colour, markeredgecolor="white", clip_on=False, zorder=3)


def _margins(axes: Axes, truth: NDArray[Any], predictions: BagPredictions) -> None:
    for place, (task, margins) in enumerate(predictions.margins.items()):
        _strip(axes, place - 0.2, 0.15, margins[truth != task], _NEGATIVE)
        _strip(axes, place + 0.2, 0.15, margins[truth == task], _POSITIVE)
    axes.plot([], [], "o", color=_POSITIVE, label="bags of the class")
    axes.plot([], [], "o", color=_NEGATIVE, label="other bags")
    cutoff = "calibrated cutoff" if predictions.promise else "cutoff, not calibrated"
    axes.axhline(0, color="black", linewidth=1, label=cutoff)
    _name_columns(axes, list(predictions.margins))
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
