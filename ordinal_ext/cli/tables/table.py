"""A table's columns as a data frame, and messages that name its cells."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from ordinal_ext.cli.tables.delimited import Delimited, Dialect
from ordinal_ext.cli.tables.formats import Declared, Reader, column_texts, open_sheets
from ordinal_ext.cli.tables.layout import MissingColumns
from ordinal_ext.cli.tables.marks import distinct_texts, doubtful_cell, evident_mark
from ordinal_ext.cli.tables.text import TextFile
from ordinal_ext.data.cells import any_number, is_missing, name_key
from ordinal_ext.data.messages import quote, quote_all
from ordinal_ext.data.names import ColumnIndex

_NO_MARK = "\x01"  # as the decimal mark, it leaves all but whole numbers as text
_SUMMARY_WORDS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_NUMERIC_ROLES = ("label", "fold", "weight")

Found = TypeVar("Found")


class Cells(NamedTuple):
    """Both frames have the rows' lines as their index."""

    features: pd.DataFrame  # by position: numbers, or else the cells as they are written
    roles: pd.DataFrame  # by role: text
    decimal: str


def positions(cells: pd.DataFrame) -> list[int]:
    return list(map(int, cells.columns))


class Table:
    """Columns are counted from 0 here, and from 1 in everything that users see."""

    def __init__(self, path: Path, reader: Reader, decimal: str | None) -> None:
        self.path, self._reader, self._decimal = path, reader, decimal
        self.names, self.has_header, self._sample = reader.layout
        self.row_word = reader.row_word
        self._index = ColumnIndex(self.names, str(path))

    def lookup(self, name: str) -> int | None:
        return self._index.find(name)

    def match(self, names: Iterable[str]) -> list[int | None]:
        return self._index.match(names)

    def find(self, name: str, purpose: str) -> int:
        """The column that a user means by a name, or by a position counted from 1."""
        column = self.lookup(name)
        if column is not None:
            return column
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise self.missing_column(name, purpose)

    def missing_column(self, name: str, purpose: str) -> MissingColumns:
        if self.has_header:
            advice = f"the columns are {quote_all(self.names)}"
        else:
            advice = (
                f"no header was found, so columns go by position, 1 to {len(self.names)}, "
                "unless --header gives its line"
            )
        return MissingColumns(f"{self.path}: no column {quote(name)} for {purpose}; {advice}")

    def title(self, column: int) -> str:
        name = self.names[column]
        return f"column {quote(name) if self.has_header and name else column + 1}"

    def place(self, column: int) -> str:
        return f"{self.path}: {self.title(column)}"

    def where(self, line: int, column: int) -> str:
        return f"{self.path}: {self.row_word} {line}, {self.title(column)}"

    def declared(self, column: int) -> Declared | None:
        return self._reader.declared(column)

    def peek(self, column: int) -> list[str]:
        """The column's first cells."""
        return [row.cells[column].strip() for row in self._sample if column < len(row.cells)]

    @property
    def has_empty_tail(self) -> bool:
        """Whether the rows end in empty cells, which belong to no column."""
        return len(self._sample[0].cells) > len(self.names)

    def read(
        self, features: Sequence[int], categorical: Collection[int], roles: Mapping[str, int]
    ) -> Cells:
        """The features that are `categorical` stay text, and only their empty cells are missing."""
        text = {*roles.values(), *categorical}
        measured = [column for column in features if column not in text]
        numeric = [roles[role] for role in _NUMERIC_ROLES if role in roles]
        decimal = self._decimal or evident_mark(self._first_cells(measured))
        cells = self._reader.load(sorted({0, *features, *text}), text, decimal or _NO_MARK)
        decimal = decimal or self._find_mark(cells[measured], cells[[*dict.fromkeys(numeric)]])
        self._refuse_summary(cells[0])
        self._refuse_second_header(cells.iloc[:, :3])

        def texts(column: int, mark: str = ".") -> "pd.Series[Any]":
            return pd.Series(column_texts(cells[column], mark), cells.index, object)

        frame = cells[list(features)].rename_axis(self.row_word)
        if categorical:
            frame = frame.copy()
        for column in categorical:
            frame[column] = (written := texts(column)).mask(written == "")
        by_role = {r: texts(c, decimal if r in _NUMERIC_ROLES else ".") for r, c in roles.items()}
        return Cells(frame, pd.DataFrame(by_role, cells.index, dtype=object), decimal)

    def _first_cells(self, columns: Sequence[int]) -> Iterator[str]:
        """Only text shows a mark. The numbers of a typed format have none."""
        for row in self._sample if isinstance(self._reader, Delimited) else ():
            yield from (row.cells[column] for column in columns if column < len(row.cells))

    def _find_mark(self, features: pd.DataFrame, others: pd.DataFrame) -> str:
        """Where the first rows' features do not show it. Unused numbers have the last word."""
        if mark := evident_mark(distinct_texts(features)) or evident_mark(distinct_texts(others)):
            return mark
        separator = self._reader.separator
        if not (doubt := doubtful_cell(features, separator) or doubtful_cell(others, separator)):
            return "."
        numbers = [
            column
            for column in range(len(self.names))
            if all(is_missing(cell) or any_number(cell) is not None for cell in self.peek(column))
        ]
        if mark := evident_mark(self._first_cells(numbers)):
            return mark
        line, column, cell = doubt
        raise ValueError(
            f"{self.where(line, column)}: the {'comma' if ',' in cell else 'point'} in "
            f"{quote(cell)} may mark decimals or thousands; pass --decimal comma or --decimal point"
        )

    def _refuse_second_header(self, cells: pd.DataFrame) -> None:
        """Joining files leaves one."""
        if self.has_header and cells.select_dtypes("number").empty:
            names = {column: [self.names[column]] for column in positions(cells)}
            if (same := cells.astype(object).isin(names).all(axis=1)).any():
                where = self.where(cells.index[same][0], 0)
                raise ValueError(f"{where}: the header is repeated here; delete the row")

    def _refuse_summary(self, first_column: "pd.Series[str]") -> None:
        """A row of totals under a column of ids would pass for one more example."""
        word = first_column.iloc[-1]
        if name_key(str(word)).rstrip(":") in _SUMMARY_WORDS and (first_column == word).sum() == 1:
            raise ValueError(
                f"{self.path}: {self.row_word} {first_column.index[-1]} starts with {quote(word)}, "
                "like a summary of the rows above; delete it, or rename it if it is data"
            )


def open_table(
    path: Path, dialect: Dialect, expected: Collection[str], select: Callable[[Table], Found]
) -> tuple[Table, Found]:
    """The table, and what `select` finds in it. Of a workbook, the sheet that has the columns.

    `expected` holds the column names that `select` will ask for.
    """
    sheets = open_sheets(TextFile(path, dialect.encoding), dialect, expected)
    name = next(iter(sheets))
    if len(sheets) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            name = _choose_sheet(path, sheets, select)
    table = Table(path, sheets[name](), dialect.decimal)
    return table, select(table)


def _choose_sheet(
    path: Path, sheets: Mapping[str, Callable[[], Reader]], select: Callable[[Table], object]
) -> str:
    has_header, lacks = {}, {}
    for name, read in sheets.items():
        has_header[name] = True
        try:
            table = Table(path, read(), None)
            has_header[name] = table.has_header
            select(table)
        except MissingColumns as error:
            lacks[name] = str(error).removeprefix(f"{path}: ")
        except ValueError:  # A sheet with another fault may still be the one that is meant.
            continue
    # Columns that only go by position, as in a sheet of notes, count for less than named ones.
    fitting = [name for name in sheets if name not in lacks]
    fitting = [name for name in fitting if has_header[name]] or fitting
    if not fitting:
        first = next(iter(lacks))
        raise ValueError(
            f"{path}: none of the sheets {quote_all(sheets)} has the columns in use, and --sheet "
            f"chooses one; in {quote(first)}: {lacks[first]}"
        )
    if len(fitting) > 1:
        fault = f"the sheets {quote_all(fitting)} each have the columns in use"
        raise ValueError(f"{path}: {fault}; choose one with --sheet")
    return fitting[0]
