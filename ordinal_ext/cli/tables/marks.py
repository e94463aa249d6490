"""A table's decimal mark. One holds for all its columns, whatever their part."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd

from ordinal_ext.data.cells import parse_number


def evident_mark(cells: Iterable[str]) -> str | None:
    """The mark under which the first telling cells are numbers. 1,234 does not tell."""
    votes: Counter[str] = Counter()
    for cell in (cell for cell in cells if "." in cell or "," in cell):
        marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
        votes.update(marks if len(marks) == 1 else ())
        if votes.total() > 100:
            break
    return max(".,", key=votes.__getitem__) if votes else None


def distinct_texts(cells: pd.DataFrame) -> list[str]:
    values = cells.select_dtypes(exclude="number").to_numpy(dtype=object).flat
    return list(dict.fromkeys(cell for cell in values if isinstance(cell, str)))


def doubtful_cell(cells: pd.DataFrame, separator: str) -> tuple[int, int, str] | None:
    """The line, column and text of a number whose mark may be for thousands, given no telling one.

    A comma always may. A point may between semicolons, which go with decimal commas; and between
    tabs or bars in a column that also has whole numbers, as in 987 and 2.581.
    """
    for position, (_, column) in enumerate(cells.items()):
        texts = distinct_texts(column.to_frame())
        numbers = [text for text in texts if parse_number(text, ".") is not None]
        has_whole = any("." not in number for number in numbers)
        marks = ",." if separator == ";" or (has_whole and separator in ("\t", "|")) else ","
        for number in numbers:
            if any(mark in number for mark in marks):
                return int(column.index[column == number][0]), int(cells.columns[position]), number
    return None
