"""Which of a training table's columns are fit to be features, as their cells show."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.cli.tables.formats import as_text
from ordinal_ext.cli.tables.table import Cells, Table, positions
from ordinal_ext.data.cells import is_gap, parse_number
from ordinal_ext.data.messages import list_some, quote, warn

_OWNERS = "patient|subject|case|sample|slide|image|record|user|customer"
_ID_NAME = re.compile(rf"(?i:(^|[\W_]|{_OWNERS})(uu)?id$|^id[\W_])|[a-z](Id|ID)$")
_LEAST_ROWS = 10  # Fewer could be sorted, or leave no gaps, by chance.


def is_named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def refuse_repeated_ids(table: Table, cells: pd.DataFrame, ways_out: str) -> None:
    """Such a column may be a patient, whose rows belong together, or a category like a site."""
    for column in positions(cells):
        if is_named_like_an_id(table.names[column]):
            ids = _present(cells[column])
            if len(repeats := ids[ids.duplicated()]):
                raise ValueError(
                    f"{table.place(column)} is named like an id, but {quote(repeats.iloc[0])} "
                    f"repeats; pass it to {ways_out}"
                )


def find_features(table: Table, cells: Cells, kept: Collection[int]) -> list[int]:
    """The columns that are neither empty nor ids. Those that are `kept` are not taken for ids."""
    suspects = [c for c in positions(cells.features) if is_named_like_an_id(table.names[c])]
    ways_out = "--group, --id or --drop, or to --keep if it is a feature"
    refuse_repeated_ids(table, cells.features[[c for c in suspects if c not in kept]], ways_out)
    features, empty, ids = [], [], []
    for column in positions(cells.features):
        series = cells.features[column]
        if _is_empty(series):
            empty.append(table.title(column))
        elif column not in kept and _holds_ids(series, cells.decimal, column in suspects):
            ids.append(table.title(column))
        else:
            features.append(column)
    advice = "--id prints it with the predictions, and --keep makes it a feature"
    if not features:
        cause = f"{ids[0]} is an id; {advice}" if ids else "all are empty; add one that has values"
        raise ValueError(f"{table.path}: no column is left to be a feature, as {cause}")
    if empty:
        warn(table.path, f"left out {list_some(empty)}, as every cell is missing")
    for title in ids:
        warn(table.path, f"left out {title}, as it counts the rows or is an id; {advice}")
    return features


def holds_text(series: "pd.Series[Any]", decimal: str) -> bool:
    """Whether most cells are neither numbers nor true or false."""
    cells = _present(series, decimal)
    texts = [cell for cell in cells.unique() if cell.casefold() not in ("true", "false")]
    return bool(cells.isin([c for c in texts if parse_number(c, decimal) is None]).mean() > 0.5)


def _present(series: "pd.Series[Any]", decimal: str = ".") -> "pd.Series[str]":
    texts = (as_text(cell, decimal) for cell in series.tolist())
    return pd.Series([text for text in texts if not is_gap(text)], dtype=object)


def _is_empty(series: "pd.Series[Any]") -> bool:
    if isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.kind in "biuf":
        return not series.count()
    return all(is_gap(as_text(cell)) for cell in series)


def _holds_ids(series: "pd.Series[Any]", decimal: str, named_so: bool) -> bool:
    """Whole numbers, all different, that are named like an id, are sorted or leave no gaps."""
    for rows in (series.iloc[:100], series):  # The first rows rule most columns out.
        values = _numbers(rows, decimal)
        are_whole = (np.isfinite(values) & (values == np.floor(values))).all()
        if not are_whole or len(pd.unique(values)) < len(values):
            return False
    if named_so or len(values) < _LEAST_ROWS:
        return named_so
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all() or np.ptp(values) < len(values))


def _numbers(series: "pd.Series[Any]", decimal: str) -> NDArray[Any]:
    """Of the cells that are not missing. Text is NaN."""
    if series.dtype.kind in "iuf":
        return series.dropna().to_numpy()
    return np.array([parse_number(cell, decimal) for cell in _present(series, decimal)], float)
