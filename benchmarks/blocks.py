"""The generated parts of a page of the docs."""

import re
from collections.abc import Callable

_BLOCK = re.compile(r"<!-- table: (\w+) -->.*?<!-- end -->", re.DOTALL)


def fill(page: str, render: Callable[[str], str]) -> str:
    """`page`, with the text between `<!-- table: NAME -->` and `<!-- end -->` made anew."""
    return _BLOCK.sub(lambda at: f"<!-- table: {at[1]} -->\n{render(at[1])}\n<!-- end -->", page)
