"""The table formats. A file's first bytes choose its reader, whatever its name."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from ordinal_ext.cli.tables.delimited import Delimited, Dialect
from ordinal_ext.cli.tables.layout import Layout, Row, check_size, find_layout
from ordinal_ext.cli.tables.text import TextFile
from ordinal_ext.cli.tables.workbooks import Workbook, fill_merged
from ordinal_ext.data.cells import as_text
from ordinal_ext.data.messages import reading, warn

_CELLS_PER_BYTE = 100
_UNREADABLE = ": cannot be read as {} ({{}}); save it again, or as CSV"


class Declared(NamedTuple):
    """The categories that a file states for a column."""

    names: list[str]
    is_ordered: bool
    is_nominal: bool  # They are categories even if they look like numbers.


class Typed:
    """A table whose file tells numbers from text. `cells` has its columns by position."""

    separator, row_word = "", "row"

    def __init__(self, cells: pd.DataFrame, layout: Layout, *, nominal: bool = False) -> None:
        self._cells, self.layout, self._nominal = cells, layout, nominal

    @classmethod
    def of(cls, frame: pd.DataFrame, *, nominal: bool = False) -> "Typed":
        if frame.empty:
            raise ValueError("the table is empty")
        cells = frame.set_axis(range(frame.shape[1]), axis=1)
        cells.index = pd.RangeIndex(1, len(frame) + 1)
        first = enumerate(frame.head(10).to_numpy(object), 1)
        sample = [Row(row, list(map(cell_text, values))) for row, values in first]
        layout = Layout([str(name).strip() for name in frame], True, sample)
        return cls(cells, layout, nominal=nominal)

    def load(self, columns: list[int], text: Collection[int], decimal: str) -> pd.DataFrame:
        return self._cells[columns]

    def declared(self, column: int) -> Declared | None:
        dtype = self._cells[column].dtype
        if not isinstance(dtype, pd.CategoricalDtype):
            return None
        return Declared(list(map(cell_text, dtype.categories)), bool(dtype.ordered), self._nominal)


Reader = Delimited | Typed
Sheets = dict[str, Callable[[], Reader]]  # A file that is no workbook has one, with no name.


def cell_text(cell: Any, decimal: str = ".") -> str:
    """A cell as a CSV with this decimal mark would hold it."""
    return "" if pd.isna(cell) is True else as_text(cell, decimal).strip()


def column_texts(cells: "pd.Series[Any]", decimal: str) -> list[str]:
    if pd.api.types.infer_dtype(cells.to_numpy(), skipna=False) == "string":
        return list(map(str.strip, cells.tolist()))
    return [cell_text(cell, decimal) for cell in cells.tolist()]


def _workbook(file: TextFile, dialect: Dialect, expected: Collection[str]) -> Sheets:
    with file.open_binary() as stream:
        book = Workbook(file.path, stream)

    def read(name: str) -> Typed:
        with reading(file.path, _UNREADABLE.format("a workbook")):
            rows, merges = book.read(name)

        def filled() -> Iterator[Row]:
            for line, row in enumerate(rows, 1):
                if line >= (dialect.header or 1) and any(cell is not None for cell in row):
                    yield Row(line, list(map(cell_text, row)))

        # A title that is merged across the table must not come to look like a header.
        fill_merged(rows, [(first, (last[0], first[1])) for first, last in merges], 0)
        layout = find_layout(file.path, filled(), ",", dialect.header, expected)
        top, width = layout.sample[0].line, len(layout.names)
        fill_merged(rows, merges, top - 1)
        cells = pd.DataFrame(rows[top - 1 :], range(top, len(rows) + 1), dtype=object)
        if len(stray := cells.iloc[:, width:].dropna(how="all")):
            fault = f"has a cell beyond the table's {width} columns; delete it, or name its column"
            raise ValueError(f"{file.path}: row {stray.index[0]} {fault}")
        return Typed(cells.iloc[:, :width].dropna(how="all").infer_objects(), layout)

    return {name: partial(read, name) for name in book.sheets(dialect.sheet)}


def _parquet(file: TextFile, expected: Collection[str]) -> Typed:
    import pyarrow.parquet

    with file.open_binary() as stream:
        parquet = pyarrow.parquet.ParquetFile(stream)
        shape = parquet.metadata.num_rows, parquet.metadata.num_columns
        check_size(file.path, *shape, _CELLS_PER_BYTE * stream.seek(0, 2))
        frame = parquet.read().to_pandas()
    return Typed.of(frame.reset_index(drop=frame.index.names == [None], allow_duplicates=True))


def _arff(file: TextFile, expected: Collection[str]) -> Typed:
    import arff

    # The library would cut the decimals off an integer, and knows no dates.
    text = file.body().decode()
    for kind, known in ((r"integer", "numeric"), (r"date([ \t].*)?", "string")):
        text = re.sub(
            rf"(?im)^([ \t]*@attribute\s+('.*'|\S+)\s+){kind}[ \t]*$", rf"\1{known}", text
        )
    columns = len(re.findall(r"(?im)^[ \t]*@attribute", text))
    check_size(file.path, text.count("\n") - columns, columns, _CELLS_PER_BYTE * len(text))
    parsed = arff.loads(text)
    kinds = dict(parsed["attributes"])
    nominal = {n: pd.CategoricalDtype(k) for n, k in kinds.items() if isinstance(k, list)}
    return Typed.of(pd.DataFrame(parsed["data"], columns=list(kinds)).astype(nominal), nominal=True)


def _libsvm(file: TextFile, expected: Collection[str]) -> Typed:
    """A feature is named by its index. Those that a model expects are 0 if no row has them."""
    sparse, labels = load_svmlight_file(BytesIO(body := file.body()), zero_based=True)
    indexes = [*np.unique(sparse.indices).tolist(), *map(int, filter(str.isdecimal, expected))]
    first, end = min(1, min(indexes)), max(indexes) + 1
    check_size(file.path, len(labels), end, _CELLS_PER_BYTE * len(body))
    sparse.resize(len(labels), end)
    values = np.column_stack([labels, sparse[:, first:].toarray()])
    return Typed.of(pd.DataFrame(values, columns=["label", *map(str, range(first, end))]))


_Read = Callable[[TextFile, Collection[str]], Typed]

_WORKBOOK = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
# By how a file starts: what it is, and its reader if it is a table.
_BINARY: dict[bytes, tuple[str, _Read | None]] = {
    rb"PAR1\x15": ("Parquet", _parquet),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]": ("an image", None),
    rb"RIFF....WEBP|BM....\0\0|....ftyp(hei|mif|avi)": ("an image", None),
    rb"....\0\0\0\0\{": ("a model or another safetensors file", None),
    rb"\x93NUMPY": ("a NumPy array", None),
    rb"\x89HDF": ("an HDF5 file", None),
    rb"\x80[\x02-\x05]": ("a pickle", None),
    rb'\s*\[\s*\{\s*"|\s*\{\s*"[^"\n]*"\s*:\s*[{\[]': ("JSON", None),
    rb"(?i)\s*<(\?xml|!doctype|html)": ("a web page or XML", None),
    rb"%PDF-": ("a PDF", None),
    rb"\xfd7zXZ|\x28\xb5\x2f\xfd|BZh.1AY|7z\xbc\xaf|Rar!\x1a": ("a compressed archive", None),
}
_TEXT: dict[str, tuple[str, _Read]] = {
    r"(?i)([ \t]*(%.*)?\n)*[ \t]*@relation\s": ("ARFF", _arff),
    r"([-+\d. \t]*(#.*)?\n)*[-+\d.e]+( qid:\d+)?([ \t]+\d+:[-+\w.]+)+[ \t]*(#|\n|$)": (
        "LIBSVM",
        _libsvm,
    ),
}


def open_sheets(file: TextFile, dialect: Dialect, expected: Collection[str]) -> Sheets:
    """`expected` holds the column names that the caller will ask for."""
    if re.match(_WORKBOOK, file.start):
        with reading(file.path, _UNREADABLE.format("a workbook")):
            return _workbook(file, dialect, expected)
    if dialect.sheet is not None:
        warn(file.path, "ignored --sheet, since this is no workbook")
    found = [kind for start, kind in _BINARY.items() if re.match(start, file.start, re.DOTALL)]
    if not found and dialect.separator is None:
        found = [kind for start, kind in _TEXT.items() if re.match(start, file.head)]
    if not found:
        return {"": partial(Delimited, file, dialect, expected)}
    kind, read = found[0]
    if read is None:
        raise ValueError(f"{file.path}: this is {kind}, not a table; check the path")
    with reading(file.path, _UNREADABLE.format(kind)):
        table = read(file, expected)
    return {"": lambda: table}
