"""Rebuilds the tables and plots of the experiments' pages from the stored results."""

from functools import partial
from pathlib import Path

from benchmarks import markdown
from experiments import plots, summaries
from experiments.results import Results

HERE = Path(__file__).parent
PAGES = [HERE.parent / "docs" / "experiments.md", HERE / "README.md"]


def render(folder: Path, name: str) -> str:
    source = name.partition("__")[0]  # "results__view" is a second view of the results.
    return summaries.markdown(name, Results.read(folder / f"{source}.json"))


def update(folder: Path) -> None:
    markdown.rewrite(PAGES, partial(render, folder))
    for name in plots.PLOTS:
        frame = Results.read(folder / f"{name}.json").frame
        plots.draw(name, frame, HERE / "figures" / f"{name}.png")
