"""A table's columns, as features or as text, and messages that name their cells."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from ordinal_ext.data.cells import name_key, parse_number
from ordinal_ext.data.delimited import Dialect
from ordinal_ext.data.features import Wording, discover_features, read_features
from ordinal_ext.data.formats import Sheet, open_table
from ordinal_ext.data.messages import quote, quote_all, warn
from ordinal_ext.data.text import TextFile

_NO_MARK = "\x01"  # as the decimal mark, it leaves all but whole numbers as text
_LARGEST_VALUE = float(np.finfo(np.float32).max)
_SUMMARY_WORDS = frozenset({"total", "totals", "grand total", "sum", "mean"})


class Table:
    """Columns are counted from 0 here, and from 1 in everything that users see."""

    def __init__(self, path: Path, dialect: Dialect, expected: Collection[str] = ()) -> None:
        self.path, self._decimal = path, dialect.decimal
        self._reader = open_table(TextFile(path, dialect.encoding), dialect, expected)
        self.names, self.has_header, self._sample = self._reader.layout
        self._columns_by_key: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            self._columns_by_key.setdefault(_column_key(name), []).append(column)

    def lookup(self, name: str) -> int | None:
        """The column of this name. Its spelling counts only where it tells two columns apart."""
        alike = self._columns_by_key.get(_column_key(name), [])
        found = [column for column in alike if self.names[column] == name] or alike
        if len(found) > 1:
            raise ValueError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"{quote(name)}; rename one"
            )
        return found[0] if found else None

    def find(self, name: str, purpose: str) -> int:
        """The column that a user means by a name, or by a position counted from 1."""
        column = self.lookup(name)
        if column is not None:
            return column
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise self.missing_column(name, purpose)

    def missing_column(self, name: str, purpose: str) -> ValueError:
        if self.has_header:
            advice = f"the columns are {quote_all(self.names)}"
        else:
            advice = (
                f"no header was found, so columns go by position, 1 to {len(self.names)}, "
                "unless --header gives its line"
            )
        if isinstance(self._reader, Sheet):
            advice += ", and --sheet chooses another sheet"
        return ValueError(f"{self.path}: no column {quote(name)} for {purpose}; {advice}")

    def title(self, column: int) -> str:
        name = self.names[column]
        return f"column {quote(name) if self.has_header and name else column + 1}"

    def where(self, line: int, column: int) -> str:
        return f"{self.path}: {self._reader.row_word} {line}, {self.title(column)}"

    def declared_order(self, column: int) -> list[str] | None:
        return self._reader.declared_order(column)

    def peek(self, column: int) -> list[str]:
        """The column's first cells."""
        return [row.cells[column].strip() for row in self._sample if column < len(row.cells)]

    @property
    def has_empty_tail(self) -> bool:
        """Whether the rows end in empty cells, which belong to no column."""
        return len(self._sample[0].cells) > len(self.names)

    def read(
        self,
        columns: Sequence[int],
        words: Collection[int] | None,
        text: Mapping[str, int],
        *,
        training: bool,
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The features; and by line, the text of the other columns under their roles.

        `words` counts among `columns`, and is as in `read_features`. Training may find more.
        """
        as_text = {*text.values(), *(columns[word] for word in words or ())}
        numeric = [column for column in columns if column not in as_text]
        first = (row.cells[c] for row in self._sample for c in numeric if c < len(row.cells))
        decimal = self._decimal or _evident_decimal_mark(first)
        cells = self._reader.load(sorted({0, *columns, *as_text}), as_text, decimal or _NO_MARK)
        decimal = decimal or self._decimal_mark(cells[numeric].select_dtypes(exclude="number"))
        self._refuse_summary(cells[0])
        wording = Wording(
            str(self.path),
            [self.names[column] for column in columns],
            title=lambda column: self.title(columns[column]),
            where=lambda row, column: self.where(cells.index[row], columns[column]),
            as_words="pass the column to --categorical",
            as_id="pass it to --id or --drop",
        )
        if training and columns:
            features = discover_features(cells[list(columns)], decimal, words or (), wording)
        else:
            features = read_features(cells[list(columns)], decimal, words, wording)
        _refuse_huge(features.select_dtypes("number"), wording)
        texts = {role: [cell.strip() for cell in cells[c].tolist()] for role, c in text.items()}
        return features, pd.DataFrame(texts, cells.index, dtype=object)

    def _refuse_summary(self, first_column: "pd.Series[str]") -> None:
        """A row of totals under a column of ids would pass for one more example."""
        word = first_column.iloc[-1]
        if name_key(str(word)).rstrip(":") in _SUMMARY_WORDS and (first_column == word).sum() == 1:
            raise ValueError(
                f"{self.path}: line {first_column.index[-1]} starts with {quote(word)}, so it "
                "looks like a summary of the rows above; delete it, or rename it if it is data"
            )

    def _decimal_mark(self, cells: pd.DataFrame) -> str:
        """For a table whose first rows do not show it."""
        texts = dict.fromkeys(c for c in cells.to_numpy(dtype=object).flat if isinstance(c, str))
        marked = [text for text in texts if "." in text or "," in text]
        if mark := _evident_decimal_mark(marked):
            return mark
        doubtful = {"," if "," in c else ".": c for c in marked[::-1] if parse_number(c, ".")}
        if not doubtful:
            return "."
        mark, semicolons = min(doubtful), self._reader.separator == ";"
        row, column = np.argwhere(cells == doubtful[mark])[0]
        place = self.where(cells.index[row], int(cells.columns[column]))
        cell = quote(doubtful[mark])
        if len(doubtful) == 2 or (mark == "," and not semicolons):
            raise ValueError(
                f"{place}: the comma in {cell} may mark decimals or thousands; "
                "pass --decimal comma or --decimal point"
            )
        if semicolons:
            warn(place, f"read {cell} as a decimal; --decimal overrides that")
        return mark


def _refuse_huge(numbers: pd.DataFrame, wording: Wording) -> None:
    for column, values in numbers.items():
        if (huge := np.abs(values.to_numpy()) > _LARGEST_VALUE).any():
            row = int(huge.argmax())
            fault = f"{values[row]:g} is too large for float32; correct it or rescale the column"
            raise ValueError(f"{wording.where(row, cast(int, column))}: {fault}")


def _evident_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark under which the first telling cells are numbers. 1,234 does not tell."""
    votes: Counter[str] = Counter()
    for cell in (cell for cell in cells if "." in cell or "," in cell):
        marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
        votes.update(marks if len(marks) == 1 else ())
        if votes.total() > 100:
            break
    return max(".,", key=votes.__getitem__) if votes else None


def _column_key(name: str) -> str:
    return name_key(name).replace(" ", "")
