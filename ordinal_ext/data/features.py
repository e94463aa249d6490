"""A table's features as numbers."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.data.cells import groups_thousands, is_missing, parse_number
from ordinal_ext.data.messages import quote, warn

_LARGEST_VALUE = float(np.finfo(np.float32).max)
_BOOLEANS = {"false": 0.0, "true": 1.0}


def read_numbers(
    cells: pd.DataFrame, decimal: str, where: Callable[[int, int], str], names: Sequence[str]
) -> NDArray[np.float64]:
    """`where(row, column)` says where a cell is, for messages."""
    numbers = np.empty(cells.shape, order="F")
    for column, (_, series) in enumerate(cells.items()):
        numbers[:, column] = series if series.dtype.kind in "iuf" else np.nan
    in_range = np.maximum(numbers.max(axis=0), -numbers.min(axis=0)) <= _LARGEST_VALUE
    for column in np.flatnonzero(~in_range).tolist():
        codes, distinct = pd.factorize(cells.iloc[:, column])
        texts = [c if isinstance(c, str) else str(c).replace(".", decimal) for c in distinct]
        if all(text.strip().casefold() in _BOOLEANS for text in texts):
            warn(where(0, column), "read true and false as 1 and 0")
            numbers[:, column] = np.array([_BOOLEANS[t.strip().casefold()] for t in texts])[codes]
            continue
        values = np.array([parse_number(text, decimal) for text in texts], dtype=np.float64)
        numbers[:, column] = values[codes]
        if len(bad := np.flatnonzero(~(np.abs(numbers[:, column]) <= _LARGEST_VALUE))):
            fault = _diagnose(texts[codes[bad[0]]], decimal, names[column], np.isnan(values).all())
            raise ValueError(f"{where(bad[0], column)}: {fault}")
        if grouped := [code for code, text in enumerate(texts) if groups_thousands(text, decimal)]:
            place = where(int(np.argmax(codes == grouped[0])), column)
            message = f"read {quote(texts[grouped[0]])} as {values[grouped[0]]:.15g}"
            warn(place, f"{message}, and others like it likewise")
    return numbers


def _diagnose(cell: str, decimal: str, name: str, all_text: object) -> str:
    if not cell.strip():
        return "the cell is empty; fill it in or delete the row"
    if is_missing(cell):
        return f"{quote(cell)} is not a finite number; correct it or delete the row"
    if parse_number(cell, decimal) is not None:
        return f"{quote(cell)} is too large for float32; correct it or rescale the column"
    if parse_number(cell, ".,".replace(decimal, "")) is not None:
        return f"{quote(cell)} does not use the table's decimal mark, {decimal!r}; correct it"
    if cell.strip() == name:
        return "the header is repeated here; delete the row"
    if all_text:
        return f"{quote(cell)} is text, and features must be numbers; leave it out with --drop"
    return f"{quote(cell)} is not a number; correct it or delete the row"
