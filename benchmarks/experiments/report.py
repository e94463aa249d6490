"""Rebuilds the tables and plots of the experiments' pages from the stored results."""

import re
from pathlib import Path

from benchmarks.experiments import plots, summaries
from benchmarks.experiments.results import Results

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS / "experiments-cnnpor.md", DOCS / "experiments-convmpt.md"]

_BLOCK = re.compile(r"<!-- table: (\w+) -->.*?<!-- end -->", re.DOTALL)


def with_current_tables(page: str, folder: Path) -> str:
    """`page`, with the text between `<!-- table: NAME -->` and `<!-- end -->` made anew."""

    def block(match: re.Match[str]) -> str:
        source = match[1].partition("__")[0]  # "results__view" is a second view of the results.
        table = summaries.markdown(match[1], Results.read(folder / f"{source}.json"))
        return f"<!-- table: {match[1]} -->\n{table}\n<!-- end -->"

    return _BLOCK.sub(block, page)


def update(folder: Path) -> None:
    for page in PAGES:
        text = with_current_tables(page.read_text(encoding="utf-8"), folder)
        page.write_text(text, encoding="utf-8")
    for name in plots.PLOTS:
        frame = Results.read(folder / f"{name}.json").frame
        plots.draw(name, frame, DOCS / "figures" / f"{name}.png")
