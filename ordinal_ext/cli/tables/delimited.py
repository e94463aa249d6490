"""CSV and its kin: CleverCSV finds the separator, and pandas reads the cells."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from clevercsv import Detector
from numpy.typing import NDArray

from ordinal_ext.cli.tables.layout import Row, find_layout
from ordinal_ext.cli.tables.text import TextFile
from ordinal_ext.data.cells import MISSING, any_number

_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n])"?[^\S\n]*\n')
_QUOTED_CELL = re.compile(r'(?<![^\t;|, \n])"[^"]*(?:""[^"]*)*"')
# Before 3.1, pandas by default reads the last digit of a long number wrongly.
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


@dataclass(frozen=True)
class Dialect:
    """How a table was saved. What is None is found from the file."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None  # its line, or 0 for a table without one
    sheet: str | None = None


class Delimited:
    """`expected` holds the column names that the caller will ask for; they mark the header."""

    row_word = "line"

    def __init__(self, file: TextFile, dialect: Dialect, expected: Collection[str]) -> None:
        self._file = file
        declared = _SEPARATOR_LINE.match(file.head)
        self.separator = dialect.separator or (declared[1] if declared else _separator(file.head))
        start = dialect.header or (2 if declared else 1)
        rows = self._split(io.StringIO(file.head), 1, strict=False)
        filled = (row for row in rows if row.line >= start and row.span)
        self.layout = find_layout(file.path, filled, self.separator, dialect.header, expected)

    def load(self, columns: list[int], text: Collection[int], decimal: str) -> pd.DataFrame:
        """The columns, by line. Those not in `text` come as numbers, where pandas can read them."""
        first_line, width = self.layout.sample[0].line, len(self.layout.names)
        body = io.BytesIO(self._file.body())
        start = sum(map(len, islice(body, first_line - 1)))
        lines = self._check_rows(body, first_line, width)
        body.seek(start)
        missing: dict[Any, Any] = {column: MISSING for column in columns if column not in text}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("ignore", pd.errors.ParserWarning)
            cells: pd.DataFrame = pd.read_csv(
                body,
                sep=self.separator,
                decimal=decimal,
                names=range(width),
                usecols=columns,
                index_col=False,
                dtype=dict.fromkeys(text, object),
                keep_default_na=False,
                na_values=missing,
                skipinitialspace=body.getvalue().find(b" ", start) >= 0,  # It is slow.
                skip_blank_lines=False,
                skiprows=np.flatnonzero(lines == 0).tolist(),
                **_EXACT,
            )
        return cells.set_axis(lines[lines > 0])

    def declared(self, column: int) -> None:
        """Text declares no categories."""

    def _check_rows(self, body: io.BytesIO, first_line: int, width: int) -> NDArray[np.int64]:
        """Each row's line, or 0 if it is blank. pandas would pad or cut rows in silence."""
        separator, start = self.separator.encode(), body.tell()
        if len(separator) == 1 and separator != b" " and body.getvalue().find(b'"', start) < 0:
            cuts = np.concatenate(list(_count_separators(body.getvalue(), start, separator)))
            if np.isin(cuts, (-1, width - 1)).all():
                return np.where(cuts < 0, 0, first_line + np.arange(len(cuts)))
        lines = []
        for row in self._split(map(bytes.decode, body), first_line, strict=True):
            if row.span and not row.span <= width <= len(row.cells):
                raise ValueError(
                    f"{self._file.path}: line {row.line} has the wrong number of cells, "
                    f"{len(row.cells)} for {width} columns; "
                    "check its separators and quotation marks, or delete it"
                )
            lines.append(row.line if row.span else 0)
        return np.array(lines)

    def _split(self, lines: Iterable[str], first_line: int, strict: bool) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)
        line = first_line
        try:
            for cells in reader:
                yield Row(line, cells)
                line = first_line + reader.line_num
        except csv.Error as error:
            fault = f"cannot be split into cells ({error}); check its quotation marks"
            raise ValueError(f"{self._file.path}: line {line} {fault}") from None


def _count_separators(text: bytes, start: int, separator: bytes) -> Iterator[NDArray[np.int32]]:
    """In each line, or −1 for a blank one. A block at a time, which stays in the cache."""
    blank = separator + b" \t\n"
    while start < len(text):
        end = text.find(b"\n", start + (1 << 18)) + 1 or len(text)
        codes, start = np.frombuffer(text, np.uint8, end - start, start), end
        ends = np.flatnonzero(codes == ord("\n"))
        starts = np.append(0, ends[:-1] + 1)
        counts = np.add.reduceat((codes == ord(separator)).view(np.uint8), starts, dtype=np.int32)
        for line in np.flatnonzero(np.isin(codes[starts], list(blank))):
            if not codes[starts[line] : ends[line]].tobytes().lstrip(blank):
                counts[line] = -1
        yield counts


def _separator(head: str) -> str:
    """It is found from the later of the first lines, since a title may stand above them."""
    lines = _QUOTED_CELL.sub("0", "\n".join(head.split("\n", 200)[:200])).split("\n")
    lines = [re.sub(" +", " ", line[:1000]).strip(" ") for line in lines if line.strip("\t;|, ")]
    lines = lines[len(lines) // 2 :][-12:]
    sample = "\n".join(lines).replace('"', "")
    # Names and sentences hold spaces too, so only a table of numbers is split at them.
    words = re.split("(?<!,) (?!,)|\n", sample)
    numbers = sum(any_number(word) is not None for word in words)
    if 2 * numbers > len(words) > len(lines) and not re.search("[\t;|]", sample):
        return " "
    dialect = Detector().detect(sample, delimiters=list("\t;|,"), method="consistency")
    return (dialect and dialect.delimiter) or next((c for c in "\t;|" if c in sample), ",")
