"""Which of a training table's columns are fit to be features, as their cells show."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.cli.tables.formats import cell_text
from ordinal_ext.cli.tables.table import Cells, Table, positions
from ordinal_ext.data.cells import is_missing, parse_number
from ordinal_ext.data.ids import are_distinct_integers, holds_ids, is_named_like_an_id
from ordinal_ext.data.messages import list_some, quote, warn


def refuse_repeated_ids(
    table: Table, cells: pd.DataFrame, ways_out: str, kept: Collection[int] = ()
) -> None:
    """Such a column may be a patient, whose rows belong together, or a category like a site."""
    for column in positions(cells):
        if column not in kept and is_named_like_an_id(table.names[column]):
            ids = _present(cells[column])
            if len(repeats := ids[ids.duplicated()]):
                raise ValueError(
                    f"{table.place(column)} is named like an id, but {quote(repeats.iloc[0])} "
                    f"repeats; pass it to {ways_out}"
                )


def find_features(table: Table, cells: Cells, kept: Collection[int]) -> list[int]:
    """The columns that are neither empty nor ids. Those that are `kept` are not taken for ids."""
    ways_out = "--group, --id or --drop, or to --keep if it is a feature"
    refuse_repeated_ids(table, cells.features, ways_out, kept)
    features, empty, ids = [], [], []
    for column in positions(cells.features):
        series = cells.features[column]
        if _is_empty(series):
            empty.append(table.title(column))
        elif column not in kept and _holds_ids(series, cells.decimal, table.names[column]):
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
    texts = (cell_text(cell, decimal) for cell in series.tolist())
    return pd.Series([text for text in texts if not is_missing(text)], dtype=object)


def _is_empty(series: "pd.Series[Any]") -> bool:
    if isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.kind in "biuf":
        return not series.count()
    return all(is_missing(cell_text(cell)) for cell in series)


def _holds_ids(series: "pd.Series[Any]", decimal: str, name: str) -> bool:
    # The first rows rule most columns out, and spare parsing the rest.
    first = _numbers(series.iloc[:100], decimal)
    return are_distinct_integers(first) and holds_ids(_numbers(series, decimal), name)


def _numbers(series: "pd.Series[Any]", decimal: str) -> NDArray[Any]:
    """Of the cells that are not missing. Text is NaN."""
    if series.dtype.kind in "iuf":
        return series.dropna().to_numpy()
    return np.array([parse_number(cell, decimal) for cell in _present(series, decimal)], float)
