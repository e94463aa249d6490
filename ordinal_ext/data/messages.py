"""How messages show cells and places, and what a library's failure to read a file becomes."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class FrameWarning(UserWarning):
    """A note on how a data frame was encoded. `cv` gives it once, and not for every fold."""


def warn(place: object, message: str, category: type[Warning] = UserWarning) -> None:
    """States a judgement that reading took."""
    warnings.warn(f"{place}: {message}", category, stacklevel=2)


def quote(cell: object) -> str:
    """A cell as a message shows it: quoted, on one line, and short."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def quote_all(cells: Iterable[object]) -> str:
    return list_some(map(quote, cells))


def list_some(items: Iterable[str], limit: int = 12) -> str:
    shown = list(items)
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


@contextmanager
def reading(path: str | os.PathLike[str], fault: str) -> Iterator[None]:
    """Libraries raise many types for a damaged file. `fault` has a `{}` for their words."""
    name = os.fspath(path)
    try:
        yield
    except ModuleNotFoundError as error:
        advice = "run: pip install 'ordinal-ext[formats]'"
        raise ImportError(f"{name}: reading this format needs {error.name}; {advice}") from None
    except FileNotFoundError:
        raise ValueError(f"{name} does not exist; correct the path") from None
    except (MemoryError, Warning):
        raise
    except Exception as error:
        if isinstance(error, ValueError) and str(error).startswith(name):
            raise
        cause = " ".join(str(error).split())[:120] or type(error).__name__
        raise ValueError(name + fault.format(cause)) from None
