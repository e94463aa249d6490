"""Rewrites the speed tables of the README and the docs, and the README's picture."""

from benchmarks import blocks
from benchmarks.pages import picture, tables
from benchmarks.suite import ROOT

PAGES = [ROOT / "README.md", ROOT / "docs" / "performance.md"]
PICTURE = ROOT / "docs" / "figures" / "speed.png"


def with_current_tables(page: str) -> str:
    return blocks.fill(page, lambda name: tables.TABLES[name]())


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
    picture.draw(PICTURE)
