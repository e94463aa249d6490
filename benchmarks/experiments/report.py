"""Rebuilds the tables and plots of the experiments' pages from the stored results."""

from pathlib import Path

from benchmarks import blocks
from benchmarks.experiments import plots, summaries
from benchmarks.experiments.results import Results

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS / "experiments-cnnpor.md", DOCS / "experiments-convmpt.md"]


def with_current_tables(page: str, folder: Path) -> str:
    def render(name: str) -> str:
        source = name.partition("__")[0]  # "results__view" is a second view of the results.
        return summaries.markdown(name, Results.read(folder / f"{source}.json"))

    return blocks.fill(page, render)


def update(folder: Path) -> None:
    for page in PAGES:
        text = with_current_tables(page.read_text(encoding="utf-8"), folder)
        page.write_text(text, encoding="utf-8")
    for name in plots.PLOTS:
        frame = Results.read(folder / f"{name}.json").frame
        plots.draw(name, frame, DOCS / "figures" / f"{name}.png")
