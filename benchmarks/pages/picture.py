"""The README's picture."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.pages.stored import ISAS, on_each_isa, slowest_pos_at_top, times

Bars = dict[str, list[float]]  # for each label, a ratio on each instruction set
_COLOURS = "#1f5fa8", "#9cc0e6"


def panels() -> dict[str, Bars]:
    bags, losses = on_each_isa("bags"), on_each_isa("losses")
    sizes = {f"{int(size):,} rows": size for size in losses[0].cases()}
    return {
        "bag_max_conv": {shape: [run.ratio(shape) for run in bags] for shape in bags[0].cases()},
        "cnnpor_loss": {
            label: [run.ratio(size, "cnnpor_loss") for run in losses]
            for label, size in sizes.items()
        },
        "pos_at_top_loss": {
            label: [slowest_pos_at_top(run, size) for run in losses]
            for label, size in sizes.items()
        },
    }


def draw(path: Path) -> None:
    """The file also holds its figures as text, so that a test can tell if it is out of date."""
    shown, height = panels(), 0.8 / len(ISAS)
    figure = Figure(figsize=(9.6, 2.7), layout="constrained")
    row = figure.subplots(1, len(shown), sharex=True)
    for axes, (op, bars) in zip(row, shown.items(), strict=True):
        for at, isa in enumerate(ISAS.values()):
            places = [place + height * (at + 0.5) - 0.4 for place in range(len(bars))]
            ratios = [each[at] for each in bars.values()]
            drawn = axes.barh(
                places, ratios, 0.9 * height, color=_COLOURS[at], label=f"ordinal-ext, {isa}"
            )
            axes.bar_label(drawn, list(map(times, ratios)), padding=2, fontsize="small")
        axes.axvline(1, color="#d9822b", linewidth=1.2, label="PyTorch")
        axes.set_yticks(range(len(bars)), bars)
        axes.set_title(op, family="monospace", loc="left")
        axes.set(xticks=[], xmargin=0.18)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.invert_yaxis()
    figure.legend(
        *row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=100, metadata={"Software": None, "Description": json.dumps(shown)})
