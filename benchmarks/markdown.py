"""The generated tables of the docs, for the benchmarks and the experiments alike."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

Render = Callable[[str], str]  # from a block's name to its text

_BLOCK = re.compile(r"<!-- table: (\w+) -->.*?<!-- end -->", re.DOTALL)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *rows))


def fill(page: str, render: Render) -> str:
    """`page`, with the text between `<!-- table: NAME -->` and `<!-- end -->` made anew."""
    return _BLOCK.sub(lambda at: f"<!-- table: {at[1]} -->\n{render(at[1])}\n<!-- end -->", page)


def rewrite(pages: Iterable[Path], render: Render) -> None:
    for page in pages:
        page.write_text(fill(page.read_text(encoding="utf-8"), render), encoding="utf-8")
