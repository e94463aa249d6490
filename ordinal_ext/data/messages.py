"""How messages show cells and places."""

import warnings
from collections.abc import Iterable


def warn(place: object, message: str) -> None:
    """States a judgement that reading took."""
    warnings.warn(f"{place}: {message}", stacklevel=2)


def quote(cell: object) -> str:
    """A cell as a message shows it: quoted, on one line, and short."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def quote_all(cells: Iterable[object], limit: int = 12) -> str:
    shown = [quote(cell) for cell in cells]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest
