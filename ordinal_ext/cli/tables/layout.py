"""Finds a table's header and first row of data among its first rows."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ordinal_ext.data.cells import any_number, is_unusable, name_key
from ordinal_ext.data.feature_files import is_feature_file
from ordinal_ext.data.images import is_image_name
from ordinal_ext.data.messages import quote, warn

MAX_COLUMNS = 100_000
MAX_CELLS = 200_000_000  # in a format that can declare far more than it holds


class MissingColumns(ValueError):
    """A table lacks what the command needs. Another sheet of its workbook may have it."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def span(self) -> int:
        """The number of cells up to the last one that is filled."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1].strip()), 0)


class Layout(NamedTuple):
    names: list[str]  # "1", "2", ... without a header
    has_header: bool
    sample: list[Row]  # the first rows of data


def find_layout(
    path: Path,
    first_rows: Iterable[Row],
    separator: str,
    header_line: int | None,
    expected: Collection[str],
) -> Layout:
    rows: list[Row] = []
    for row in islice(first_rows, 200):
        if len(row.cells) > MAX_COLUMNS:
            raise ValueError(
                f"{path}: line {row.line} has {len(row.cells):,} columns, over the limit of "
                f"{MAX_COLUMNS:,}; keep fewer"
            )
        rows.append(row)
        if len(rows) > 5 and len(rows) * len(row.cells) > MAX_COLUMNS:
            break
    if not rows:
        raise MissingColumns(f"{path}: the table is empty; it needs rows of data")
    if separator == " " and rows[0].cells[0] == "#" and rows[0].filled > 1:
        del rows[0].cells[0]  # numpy.savetxt's header
    shape = _Shape(rows)
    if header_line is None:
        header = _find_header(path, rows, shape, expected)
    else:
        header = rows[0] if header_line else None
    top = header or next((row for row in rows if not shape.is_title(row)), rows[0])
    if skipped := rows[: rows.index(top)]:
        title = quote(separator.join(skipped[0].cells[: skipped[0].span]))
        warn(path, f"skipped what stands above line {top.line}, from {title} on")
    data = rows[len(skipped) + (header is not None) :]
    if not data:
        raise MissingColumns(f"{path}: there are no rows of data below line {top.line}; add some")
    if header is not None:
        return Layout(_names(header, data, shape), True, data)
    width = max((row.span for row in data if len(row.cells) == shape.length), default=shape.span)
    return Layout([str(i + 1) for i in range(width)], False, data)


def check_size(path: Path, rows: int, columns: int, justified: int = MAX_CELLS) -> None:
    """`justified` is how many cells the file's own size makes plausible."""
    limit = min(MAX_CELLS, max(justified, MAX_CELLS // 40))
    if columns > MAX_COLUMNS or rows * columns > limit:
        raise ValueError(
            f"{path}: {rows:,} rows of {columns:,} columns are over the limit of {MAX_COLUMNS:,} "
            f"columns or {limit:,} cells; delete any empty ones, or save it as CSV"
        )


def _is_value(cell: str) -> bool:
    """Whether the cell looks like data rather than a column's name."""
    return (
        any_number(cell) is not None or is_image_name(cell.strip()) or is_feature_file(cell.strip())
    )


def _share_of_values(cells: Iterable[str]) -> float:
    return fmean([_is_value(cell) for cell in cells if not is_unusable(cell)] or [0])


class _Shape:
    """What a row of data looks like in one table."""

    def __init__(self, rows: list[Row]) -> None:
        counts = Counter(len(row.cells) for row in reversed(rows))
        self.length = max(counts, key=lambda length: counts[length] * min(length, 3))
        alike = [row for row in rows if len(row.cells) == self.length]
        typical = alike[-max(1, len(alike) // 2) :]  # data, whatever stands above it
        self.span = max(row.span for row in typical)
        self._filled = min(row.filled for row in typical)
        columns = enumerate(zip(*(row.cells for row in typical[-9:]), strict=True))
        self.value_columns = {column for column, cells in columns if _share_of_values(cells) >= 0.5}

    def is_wide(self, row: Row) -> bool:
        if row.cells[0].startswith("#") and row.span != self.span:
            return False
        return 2 * row.span > self.span and 2 * row.filled >= self._filled

    def is_title(self, row: Row) -> bool:
        return not self.is_wide(row) and not _is_value(row.cells[0])

    def has_names_over_values(self, row: Row) -> bool:
        return not all(is_unusable(row.cells[i]) for i in self.value_columns if i < len(row.cells))

    def is_data(self, row: Row) -> bool:
        """Whether a row has no more words than values where the typical rows have values."""
        cells = [row.cells[i] for i in self.value_columns if i < len(row.cells)]
        return self.is_wide(row) and _share_of_values(cells) >= 0.5


def _find_header(
    path: Path, rows: list[Row], shape: _Shape, expected: Collection[str]
) -> Row | None:
    wanted = {name_key(name) for name in expected} - {""}

    def wanted_in(row: Row) -> set[str]:
        return wanted.intersection(map(name_key, row.cells))

    candidates = []
    for row in rows:
        if shape.is_data(row):
            # Names may be numbers: wavelengths, years, or the 0, 1, 2 of pandas.
            found = wanted_in(row)
            if not all(map(_is_value, found)) or 2 * len(found) > len(wanted):
                candidates.append(row)
            elif not candidates and _counts_columns(row, shape):
                _refuse_if_like_data(path, row, rows)
                warn(path, f"took the numbers on line {row.line} as column names")
                return row
            break
        if shape.is_wide(row):
            candidates.append(row)
    header = max(
        candidates,
        key=lambda row: (len(wanted_in(row)), min(row.filled, shape.span - 1), row.span),
        default=None,
    )
    is_doubtful = header and not wanted_in(header) and not shape.has_names_over_values(header)
    return None if header and is_doubtful and _recurs(header, rows) else header


def _recurs(row: Row, rows: list[Row]) -> bool:
    """Among words, data shows itself by a cell that stands again in the same column."""
    cells = {(column, cell) for column, cell in enumerate(row.cells) if cell.strip()}
    return any(cells.intersection(enumerate(o.cells)) for o in rows if o.cells != row.cells)


def _counts_columns(row: Row, shape: _Shape) -> bool:
    """Whether a row is 0, 1, 2, 3, or rising numbers and then a word over a column of numbers."""
    cells = [cell.strip() for cell in row.cells if cell.strip()]
    if len(cells) > 3 and cells[:-1] == [str(i) for i in range(len(cells) - 1)]:
        return cells[-1] == str(len(cells) - 1) or not _is_value(cells[-1])
    numbers = [number for number in map(any_number, cells[:-1]) if number is not None]
    return (
        len(numbers) == len(cells) - 1 > 1
        and all(left < right for left, right in pairwise(numbers))
        and row.span - 1 in shape.value_columns
        and not (_is_value(cells[-1]) or is_unusable(cells[-1]))
    )


def _refuse_if_like_data(path: Path, row: Row, rows: list[Row]) -> None:
    """A short row of 0, 1, 2, 3 could be one more row of a table of whole numbers."""
    cells = (cell.strip() for other in rows[rows.index(row) :] for cell in other.cells)
    if row.filled < 10 and all(cell.isdecimal() or is_unusable(cell) for cell in cells):
        raise ValueError(
            f"{path}: the numbers on line {row.line} may be column names or data; "
            f"pass --header {row.line} or --header 0"
        )


def _names(header: Row, data: list[Row], shape: _Shape) -> list[str]:
    names = [cell.strip() for cell in header.cells[: max(header.span, shape.span)]]
    names[0] = names[0].removeprefix("# ")  # numpy.savetxt comments its header out.
    if len(names) + 1 == shape.span and all(len(row.cells) == shape.span for row in data):
        # R's write.table gives its row names no heading.
        row_names = [row.cells[0].strip() for row in data]
        counted = row_names == [str(i + 1) for i in range(len(data))]
        if counted or (0 not in shape.value_columns and len(set(row_names)) == len(data)):
            return ["", *names]
    return names
