"""A sheet of an Excel workbook, as the CSV that holds the same table."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ordinal_ext.data.cells import name_key
from ordinal_ext.data.layout import check_size
from ordinal_ext.data.messages import quote, quote_all, warn

MAX_ROWS = 1 << 20  # Excel's own limit
MAX_UNPACKED_BYTES = 1 << 30


def read_xlsx(path: Path, stream: BinaryIO, wanted: str | None) -> Iterator[list[Any]]:
    import openpyxl

    unpacked = sum(part.file_size for part in zipfile.ZipFile(stream).infolist())
    # Sheets pack about 10 to 1, and a sheet of one repeated row less than 50 to 1.
    if unpacked > (limit := min(MAX_UNPACKED_BYTES, max(1 << 24, 100 * stream.seek(0, 2)))):
        fault = f"it unpacks to {unpacked:,} bytes, over the limit of {limit:,}; save it as CSV"
        raise ValueError(f"{path}: {fault}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They concern styles and extensions, which are not read.
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    shown = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    sheet = book[_choose_sheet(path, shown, book.sheetnames, wanted)]
    check_size(path, sheet.max_row or 0, sheet.max_column or 0)
    sheet.reset_dimensions()  # Some programs declare too few rows.
    return ([_as_shown(cell) for cell in row] for row in sheet.iter_rows())


def read_xls(path: Path, stream: BinaryIO, wanted: str | None) -> Iterator[list[Any]]:
    import xlrd

    book = xlrd.open_workbook(file_contents=stream.read(), logfile=io.StringIO(), ragged_rows=True)
    shown = [sheet.name for sheet in book.sheets() if not sheet.visibility]
    sheet = book.sheet_by_name(_choose_sheet(path, shown, book.sheet_names(), wanted))
    meanings = {xlrd.XL_CELL_ERROR: xlrd.error_text_from_code.get, xlrd.XL_CELL_BOOLEAN: bool}
    return (
        [meanings[cell.ctype](cell.value) if cell.ctype in meanings else cell.value for cell in row]
        for row in sheet.get_rows()
    )


def to_csv(path: Path, rows: Iterable[list[Any]], decimal: str) -> bytes:
    """One line for each row, so that messages count as the spreadsheet does."""
    table, width, filled = {}, 1, 0
    for line, row in enumerate(rows):
        if line == MAX_ROWS:
            raise ValueError(f"{path}: the sheet is over the limit of {MAX_ROWS:,} rows")
        if row:
            table[line] = cells = [_text(cell, decimal) for cell in row]
            width, filled = max(width, len(cells)), filled + len(cells) - cells.count("")
            check_size(path, len(table), width, 100 * filled)
    lines = (table.get(line, []) for line in range(max(table, default=0) + 1))
    padded = (row + [""] * (width - len(row)) if any(row) else [] for row in lines)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(padded)
    return text.getvalue().encode()


def _choose_sheet(path: Path, shown: list[str], names: list[str], wanted: str | None) -> str:
    if wanted is None:
        first, *others = shown or names
        if others:
            advice = f"--sheet names another: {quote_all(others)}"
            warn(path, f"read the first sheet, {quote(first)}; {advice}")
        return first
    if found := [name for name in names if name_key(name) == name_key(wanted)]:
        return wanted if wanted in found else found[0]
    raise ValueError(f"{path}: no sheet {quote(wanted)}; the sheets are {quote_all(names)}")


def _as_shown(cell: Any) -> Any:
    """The id 007 may be the number 7, in the format 000. A date has no time of day."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value).removesuffix(" 00:00:00") if cell.data_type == "d" else cell.value


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return "" if cell is None else " ".join(str(cell).splitlines())
