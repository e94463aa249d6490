"""The columns that are no features: labels, weights, folds, groups, bags and paths."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ordinal_ext.cli.tables import spellings
from ordinal_ext.cli.tables.table import Cells, Table
from ordinal_ext.data.cells import is_unusable, name_key, parse_number, spelling_key
from ordinal_ext.data.messages import quote, warn

Where = Callable[[int], str]


def read_roles(
    table: Table, columns: Mapping[str, int], cells: Cells, known: Sequence[Any] | None
) -> pd.DataFrame:
    """A column for each role, by line. `known` holds the labels that may occur."""
    rows = cells.roles.copy()
    for role, column in columns.items():
        texts, where = rows[role].tolist(), _where(table, rows.index, column)
        values: Any = texts
        if role == "label":
            texts = spellings.with_point(texts, cells.decimal, kept=set(map(str, known or ())))
            values = spellings.read_labels(texts, where, known, _declared(table, column))
        elif role == "weight":
            values = _read_weights(texts, cells.decimal, where)
        elif role == "group":
            values = read_groups(table, column, rows[role])
        elif role == "fold":
            _refuse_missing(texts, role, where, _declared(table, column))
            values = spellings.join_spellings(spellings.with_point(texts, cells.decimal))
        elif role != "id" and "" in texts:
            raise ValueError(f"{where(texts.index(''))}: the {role} is empty; fill it in")
        elif role == "bag":
            values = spellings.join_lookalikes(texts)
        rows[role] = pd.Series(values, rows.index, getattr(values, "dtype", object))
    return rows


def read_groups(table: Table, column: int, cells: "pd.Series[str]") -> "pd.Series[Any]":
    """Spellings are joined, since two groups taken for one cost little, and one split leaks."""
    texts = cells.tolist()
    _refuse_missing(texts, "group", _where(table, cells.index, column), _declared(table, column))
    return pd.Series(spellings.join_spellings(texts), cells.index, object)


def repeats(ids: "pd.Series[str] | None") -> bool:
    present = [] if ids is None else [cell for cell in ids.tolist() if not is_unusable(cell)]
    return len(set(present)) < len(present) or len(set(map(spelling_key, present))) < len(present)


def gather_bags(
    table: Table, columns: Mapping[str, int], features: pd.DataFrame, rows: pd.DataFrame
) -> tuple[list[pd.DataFrame], pd.DataFrame]:
    """Bags in order of first appearance, each with its rows in the table's order."""
    bag_of_row, _ = pd.factorize(rows["bag"])
    bags = rows.drop_duplicates("bag")
    if len(clashes := np.argwhere(rows.to_numpy() != bags.to_numpy()[bag_of_row])):
        row, column = clashes[0]
        role, first = str(rows.columns[column]), bags.iloc[bag_of_row[row]]
        raise ValueError(
            f"{table.where(rows.index[row], columns[role])}: bag {quote(first['bag'])} has {role} "
            f"{quote(rows[role].iloc[row])} here and {quote(first[role])} on {table.row_word} "
            f"{first.name}; give all its rows the same {role}"
        )
    _check_similar_ids(bags, _where(table, bags.index, columns["bag"]))
    packed = features.take(np.argsort(bag_of_row, kind="stable"))
    ends = pairwise([0, *np.bincount(bag_of_row).cumsum()])
    return [packed.iloc[start:end] for start, end in ends], bags


def _check_similar_ids(bags: pd.DataFrame, where: Where) -> None:
    """Ids such as p1 and P1 are two bags if their labels differ. Otherwise they may be one."""
    names = bags["bag"].tolist()
    first_rows: dict[str, int] = {}
    for row, name in enumerate(names):
        if (first := first_rows.setdefault(name_key(name), row)) == row:
            continue
        if "label" in bags and bags["label"].iloc[first] == bags["label"].iloc[row]:
            fault = f"{quote(name)} and {quote(names[first])} may be one bag or two"
            raise ValueError(f"{where(row)}: {fault}; spell them alike, or rename one")
        advice = "spell them alike to join them"
        warn(where(row), f"kept {quote(name)} apart from {quote(names[first])}; {advice}")


def _where(table: Table, lines: "pd.Index[int]", column: int) -> Where:
    return lambda row: table.where(lines[row], column)


def _declared(table: Table, column: int) -> list[str]:
    return declared.names if (declared := table.declared(column)) else []


def _refuse_missing(cells: list[str], role: str, where: Where, declared: Sequence[str]) -> None:
    for cell in dict.fromkeys(cells):
        if is_unusable(cell) and cell not in declared:
            fault = f"missing, as {quote(cell)} says; fill it in, or rename it"
            fault = fault if cell else "empty; fill it in"
            raise ValueError(f"{where(cells.index(cell))}: the {role} is {fault}")


def _read_weights(cells: list[str], decimal: str, where: Where) -> Any:
    weights = {}
    for cell in dict.fromkeys(cells):
        if (weight := parse_number(cell, decimal)) is None or not 0 <= weight < np.inf:
            raise ValueError(
                f"{where(cells.index(cell))}: {quote(cell)} is not a weight; give a number of at "
                f"least 0, with the table's decimal mark, {decimal!r}"
            )
        weights[cell] = weight
    return np.array([weights[cell] for cell in cells])
