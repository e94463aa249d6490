"""Rewrites the speed tables of the README and the docs, and the README's picture."""

from benchmarks import markdown
from benchmarks.pages import picture, tables
from benchmarks.suite import ROOT

PAGES = [ROOT / "README.md", ROOT / "docs" / "performance.md"]
PICTURE = ROOT / "docs" / "figures" / "speed.png"


def render(name: str) -> str:
    return tables.TABLES[name]()


if __name__ == "__main__":
    markdown.rewrite(PAGES, render)
    picture.draw(PICTURE)
