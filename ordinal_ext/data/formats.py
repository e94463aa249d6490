"""The table formats. A file's first bytes choose its reader, whatever its name."""

import re
import zipfile
from collections.abc import Callable, Collection
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from ordinal_ext.data import workbooks
from ordinal_ext.data.delimited import Delimited, Dialect
from ordinal_ext.data.layout import Layout, Row, check_size
from ordinal_ext.data.messages import reading, warn
from ordinal_ext.data.text import TextFile

_CELLS_PER_BYTE = 100


class Typed:
    """A table whose file states its columns' names and types."""

    separator, row_word = "", "row"

    def __init__(self, frame: pd.DataFrame) -> None:
        if frame.empty:
            raise ValueError("the table is empty")
        self._frame = frame.set_axis(range(frame.shape[1]), axis=1)
        self._frame.index = pd.RangeIndex(1, len(frame) + 1)
        first = enumerate(frame.head(10).to_numpy(object), 1)
        sample = [Row(row, list(map(_text, cells))) for row, cells in first]
        self.layout = Layout([str(name).strip() for name in frame], True, sample)

    def load(self, columns: list[int], text: Collection[int], decimal: str) -> pd.DataFrame:
        cells = self._frame[columns].copy(deep=False)
        for column in text:
            cells[column] = pd.Series(map(_text, cells[column]), cells.index, object)
        return cells

    def declared_order(self, column: int) -> list[str] | None:
        dtype = self._frame[column].dtype
        is_ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
        return list(map(_text, self._frame[column].cat.categories)) if is_ordered else None


class Sheet(Delimited):
    row_word = "row"


def _text(cell: Any) -> str:
    if pd.isna(cell) is True:
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)


def _workbook(file: TextFile, dialect: Dialect, expected: Collection[str]) -> Delimited:
    with file.open_binary() as stream:
        is_zip = file.start.startswith(b"PK")
        if is_zip and "xl/workbook.xml" not in zipfile.ZipFile(stream).namelist():
            advice = "unpack it, or save it as CSV or .xlsx"
            raise ValueError(f"{file.path}: this is a zip archive, not a table; {advice}")
        rows = (workbooks.read_xlsx if is_zip else workbooks.read_xls)(
            file.path, stream, dialect.sheet
        )
        text = workbooks.to_csv(file.path, rows, dialect.decimal or ".")
    return Sheet(TextFile(file.path, "utf-8", text), replace(dialect, separator=","), expected)


def _parquet(file: TextFile, dialect: Dialect, expected: Collection[str]) -> Typed:
    import pyarrow.parquet

    with file.open_binary() as stream:
        parquet = pyarrow.parquet.ParquetFile(stream)
        shape = parquet.metadata.num_rows, parquet.metadata.num_columns
        check_size(file.path, *shape, _CELLS_PER_BYTE * stream.seek(0, 2))
        frame = parquet.read().to_pandas()
    return Typed(frame.reset_index(drop=frame.index.names == [None], allow_duplicates=True))


def _arff(file: TextFile, dialect: Dialect, expected: Collection[str]) -> Typed:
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
    nominal = {n: pd.CategoricalDtype(k, True) for n, k in kinds.items() if isinstance(k, list)}
    return Typed(pd.DataFrame(parsed["data"], columns=list(kinds)).astype(nominal))


def _libsvm(file: TextFile, dialect: Dialect, expected: Collection[str]) -> Typed:
    """A feature is named by its index. Those that a model expects are 0 if no row has them."""
    sparse, labels = load_svmlight_file(BytesIO(body := file.body()), zero_based=True)
    indexes = [*np.unique(sparse.indices).tolist(), *map(int, filter(str.isdecimal, expected))]
    first, end = min(1, min(indexes)), max(indexes) + 1
    check_size(file.path, len(labels), end, _CELLS_PER_BYTE * len(body))
    sparse.resize(len(labels), end)
    values = np.column_stack([labels, sparse[:, first:].toarray()])
    return Typed(pd.DataFrame(values, columns=["label", *map(str, range(first, end))]))


Reader = Callable[[TextFile, Dialect, Collection[str]], Delimited | Typed]

# By how a file starts: what it is, and its reader if it is a table.
_BINARY: dict[bytes, tuple[str, Reader | None]] = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": ("a workbook", _workbook),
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
_TEXT: dict[str, tuple[str, Reader]] = {
    r"(?i)([ \t]*(%.*)?\n)*[ \t]*@relation\s": ("ARFF", _arff),
    r"([-+\d. \t]*(#.*)?\n)*[-+\d.e]+( qid:\d+)?([ \t]+\d+:[-+\w.]+)+[ \t]*(#|\n|$)": (
        "LIBSVM",
        _libsvm,
    ),
}


def open_table(file: TextFile, dialect: Dialect, expected: Collection[str]) -> Delimited | Typed:
    """`expected` holds the column names that the caller will ask for."""
    found = [kind for start, kind in _BINARY.items() if re.match(start, file.start, re.DOTALL)]
    if not found and dialect.separator is None:
        found = [kind for start, kind in _TEXT.items() if re.match(start, file.head)]
    kind, reader = found[0] if found else ("CSV", Delimited)
    if reader is None:
        raise ValueError(f"{file.path}: this is {kind}, not a table; check the path")
    if dialect.sheet is not None and reader is not _workbook:
        warn(file.path, "ignored --sheet, since this is no workbook")
    if not found:
        return Delimited(file, dialect, expected)
    with reading(file.path, f": cannot be read as {kind} ({{}}); save it again, or as CSV"):
        return reader(file, dialect, expected)
