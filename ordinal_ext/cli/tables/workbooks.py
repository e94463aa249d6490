"""The sheets of an Excel workbook, as rows of numbers, text and None."""

import re
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

from ordinal_ext.cli.tables.layout import check_size
from ordinal_ext.data.cells import name_key
from ordinal_ext.data.messages import quote, quote_all

MAX_UNPACKED_BYTES = 1 << 30

Rows = list[list[Any]]
Merge = tuple[tuple[int, int], tuple[int, int]]  # the first and the last cell, by row and column

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')


class Workbook:
    def __init__(self, path: Path, stream: BinaryIO) -> None:
        import python_calamine

        if zipfile.is_zipfile(stream):
            _check_archive(path, stream)
        stream.seek(0)
        self._path, self._book = path, python_calamine.CalamineWorkbook.from_filelike(stream)

    def sheets(self, wanted: str | None) -> list[str]:
        """The one that is named, or else those that Excel shows."""
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        sheets = [s for s in self._book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        if wanted is None:
            return [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible] or names
        if found := [name for name in names if name_key(name) == name_key(wanted)]:
            return [wanted] if wanted in found else found[:1]
        fault = f"no sheet {quote(wanted)}; the sheets are {quote_all(names)}"
        raise ValueError(f"{self._path}: {fault}")

    def read(self, name: str) -> tuple[Rows, list[Merge]]:
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        return [list(map(_plain, row)) for row in rows], sheet.merged_cell_ranges


def fill_merged(rows: Rows, merges: list[Merge], first_row: int) -> None:
    """Give a merged cell's value to all its places, from `first_row` on. A blank row stays so."""
    for (top, left), (bottom, right) in merges:
        if first_row <= top < len(rows) and left < len(rows[top]):
            for row in rows[top : bottom + 1]:
                if any(cell is not None for cell in row):
                    row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])


def _plain(cell: Any) -> Any:
    if cell is None or type(cell) in (int, float):
        return cell
    # An error such as #DIV/0! has its text as its value.
    return " ".join(str(getattr(cell, "value", cell)).splitlines()).strip() or None


def _check_archive(path: Path, stream: BinaryIO) -> None:
    """The library allocates all cells up to the farthest, so that is looked at first."""
    archive = zipfile.ZipFile(stream)
    if "xl/workbook.xml" not in archive.namelist():
        advice = "unpack it, or save it as CSV or .xlsx"
        raise ValueError(f"{path}: this is a zip archive, not a table; {advice}")
    unpacked = sum(part.file_size for part in archive.infolist())
    # Sheets pack about 10 to 1, and a sheet of one repeated row less than 50 to 1.
    if unpacked > (limit := min(MAX_UNPACKED_BYTES, max(1 << 24, 100 * stream.seek(0, 2)))):
        fault = f"it unpacks to {unpacked:,} bytes, over the limit of {limit:,}; save it as CSV"
        raise ValueError(f"{path}: {fault}")
    for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
        columns, height, filled = set(), 0, 0
        for cell in _FILLED_CELL.finditer(archive.read(name)):
            columns.add(cell[1])
            height, filled = max(height, int(cell[2])), filled + 1
        check_size(path, height, max(map(_column_number, columns), default=0), 100 * filled)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))
