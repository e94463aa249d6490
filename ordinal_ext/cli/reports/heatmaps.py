"""The pictures that `predict --heatmaps` draws: instance scores, on one colour scale."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ordinal_ext.data.deep_images import Levels
from ordinal_ext.data.images import open_photo

_COLOURS = "inferno"
_WIDTH, _DPI = 7.5, 200
_PHOTO_SIDE = 1024  # more pixels than a panel shows


@dataclass(frozen=True)
class HeatMap:
    """One bag's scores for one class: over its photo, at its tiles, or else along its rows."""

    name: str
    caption: str
    legend: str
    scores: NDArray[np.float64]  # [rows], or [height, width] for a photo
    coords: NDArray[Any] | None = None  # each tile's corner
    photo: Path | None = None
    canvas: Sequence[int] = ()  # the height and width into which the backbone's input was fitted
    levels: Levels | None = None  # the model's black and white, for a deep photo


@dataclass(frozen=True)
class Scale:
    """The scores at which the colours start and end, and the range of all scores."""

    colours: ScalarMappable
    extremes: tuple[float, float]

    @classmethod
    def of(cls, maps: Sequence[HeatMap]) -> "Scale":
        """From a typical row to a strong bag's peak.

        It spans at least the hinge's margin of 1, so noise stays dark where no bag has evidence.
        """
        filled = [each.scores.ravel() for each in maps if each.scores.size] or [np.zeros(1)]
        scores = np.concatenate(filled)
        low = float(np.median(scores))
        high = max(low + 1, float(np.quantile([each.max() for each in filled], 0.9)))
        colours = ScalarMappable(Normalize(low, high, clip=True), _COLOURS)
        return cls(colours, (scores.min(), max(high, scores.max())))


def draw(heat_map: HeatMap, scale: Scale) -> bytes:
    picture = io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        build_figure(heat_map, scale).savefig(picture, format="png", dpi=_DPI, bbox_inches="tight")
    return picture.getvalue()


def build_figure(heat_map: HeatMap, scale: Scale) -> Figure:
    if heat_map.photo is not None:
        figure = _over_photo(heat_map, heat_map.photo, scale)
    elif heat_map.coords is not None and heat_map.scores.size:
        figure = _at_tiles(heat_map, heat_map.coords.astype(np.float64), scale)
    else:
        figure = _along_rows(heat_map, scale)
    panel, name = figure.axes[-1], _short(heat_map.name)
    if len(figure.axes) > 1:
        figure.axes[0].set_title(name, loc="left", fontsize="medium")
    title = (
        _short(heat_map.caption) if len(figure.axes) > 1 else f"{name}: {_short(heat_map.caption)}"
    )
    panel.set_title(title, loc="left", fontsize="medium")
    width = 0.12 / (panel.get_position().width * figure.get_figwidth())
    bar = panel.inset_axes((1 + width, 0, width, 1))
    figure.colorbar(
        scale.colours, bar, label=_short(heat_map.legend), extend="both", ticks=MaxNLocator(4)
    )
    return figure


def _short(text: str, most: int = 48) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return printable if len(text) <= most else f"{printable[: most // 2]}…{printable[-most // 2 :]}"


def _over_photo(heat_map: HeatMap, path: Path, scale: Scale) -> Figure:
    """The photo beside its map, which would otherwise hide what it points at."""
    photo = open_photo(path, min_side=_PHOTO_SIDE, levels=heat_map.levels).convert("RGB")
    photo.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
    figure = Figure((_WIDTH, np.clip(_WIDTH / 2 * photo.height / photo.width, 1.5, 5)))
    plain, marked = figure.subplots(1, 2, gridspec_kw={"wspace": 0.03})
    half = np.array(photo.size) / 2
    # The backbone saw the photo centred on a canvas, whose borders the map covers too.
    canvas = np.array(heat_map.canvas[::-1])
    covered = canvas * (half / canvas).max()
    plain.imshow(photo, extent=_centred(half))
    marked.imshow(photo.convert("L").convert("RGB"), extent=_centred(half))
    marked.imshow(
        heat_map.scores,
        scale.colours.cmap,
        scale.colours.norm,
        alpha=0.7,
        extent=_centred(covered),
        interpolation="bicubic",
        interpolation_stage="data",
    )
    for axes in (plain, marked):
        axes.set(xlim=(-half[0], half[0]), ylim=(half[1], -half[1]), xticks=[], yticks=[])
    return figure


def _centred(half: NDArray[np.float64]) -> tuple[float, float, float, float]:
    return -half[0], half[0], half[1], -half[1]


def _at_tiles(heat_map: HeatMap, corners: NDArray[np.float64], scale: Scale) -> Figure:
    """Tiles are as wide as the usual step to a neighbour. They need not lie on one grid."""
    distinct = np.unique(corners, axis=0)
    steps = KDTree(distinct).query(distinct, [2], p=np.inf)[0]
    side = np.median(steps) if len(distinct) > 1 else 1
    order = heat_map.scores.argsort()  # Where tiles overlap, the higher shows.
    squares = corners[order, None] + side * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    colours = scale.colours.to_rgba(heat_map.scores[order])
    figure = Figure((_WIDTH, 0.75 * _WIDTH))
    axes = figure.subplots()
    axes.add_collection(PolyCollection(squares, facecolors=colours, lw=0, antialiased=False))
    axes.autoscale()
    axes.set(aspect="equal", xlabel="x", ylabel="y")
    axes.invert_yaxis()
    return figure


def _along_rows(heat_map: HeatMap, scale: Scale) -> Figure:
    scores, (least, most) = heat_map.scores, scale.extremes
    figure = Figure((_WIDTH, 2.2))
    axes = figure.subplots()
    edges, room = np.arange(len(scores) + 1) - 0.5, 0.05 * (most - least)
    if len(scores):
        # Bars as lines keep a width, so one strong row shows among a hundred thousand.
        order = scores.argsort()
        width = max(0.8, 0.8 * 72 * axes.get_position().width * _WIDTH / max(len(scores), 12))
        colours = scale.colours.to_rgba(scores[order])
        axes.vlines(order, least - room, scores[order], color=colours, lw=width, capstyle="butt")
        axes.set_xlim(edges[0], edges[-1])
    axes.set(xlabel="row" if len(scores) else "no rows", ylim=(least - room, most + room))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
