"""What a table or a folder holds, ready for an estimator."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.data.cells import any_number, name_key
from ordinal_ext.data.columns import Request, Schema, select_for_model, select_for_training
from ordinal_ext.data.delimited import Dialect
from ordinal_ext.data.folders import (
    find_files,
    is_npy_name,
    leading_number,
    locate_files,
    subfolder_names,
)
from ordinal_ext.data.images import is_image_name
from ordinal_ext.data.labels import numeric_order, read_labels
from ordinal_ext.data.messages import quote, quote_all, warn
from ordinal_ext.data.table import Table


@dataclass(frozen=True)
class Source:
    """A table or a folder, and what the user said about it."""

    path: Path
    holds_bags: bool
    request: Request = field(default_factory=Request)
    dialect: Dialect = field(default_factory=Dialect)


@dataclass(frozen=True)
class Examples:
    """Rows, bags or files. Every list has one entry for each of them."""

    inputs: Any  # rows of numbers, a list of bags of them, or a list of paths
    labels: NDArray[Any]  # empty if they were not asked for
    ids: dict[str, list[str]]  # as written, by role: bag, path, group or fold
    schema: Schema = field(default_factory=Schema)
    classes: list[Any] = field(default_factory=list)  # for training; grades are lowest first

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def files(self) -> list[Path]:
        return list(self.inputs) if "path" in self.ids else []

    def describe(self) -> str:
        noun = "files" if "path" in self.ids else "bags" if "bag" in self.ids else "rows"
        features = f" of {len(self.schema.features):,} features" if self.schema.features else ""
        return f"{len(self):,} {noun}{features}, labelled {quote_all(self.classes)}"

    def take(self, rows: NDArray[np.intp]) -> "Examples":
        def pick(items: Any) -> Any:
            return items[rows] if isinstance(items, np.ndarray) else [items[i] for i in rows]

        ids = {role: pick(cells) for role, cells in self.ids.items()}
        return replace(self, inputs=pick(self.inputs), labels=self.labels[rows], ids=ids)


def read_for_training(source: Source, order: Sequence[Any] | None = None) -> Examples:
    """Labelled examples of at least two classes; for grades, with their order settled."""
    number_of: Callable[[str], float | None] = any_number
    if source.path.is_dir():
        examples = _from_folder(source, labelled=True, known=order)
        place, number_of = str(source.path), leading_number
    else:
        table = Table(source.path, source.dialect, source.request.names)
        selection = select_for_training(table, source.request)
        if source.holds_bags and not {"bag", "path"} & selection.roles.keys():
            raise ValueError(f"{source.path}: name the bags' column with --bag, or --path for .npy")
        examples = _from_table(table, selection, order)
        place = f"{source.path}: {table.title(selection.roles['label'])}"
        _warn_of_counters(table, selection)

    classes = np.unique(examples.labels).tolist()
    if len(classes) < 2:
        raise ValueError(
            f"{place}: only one class, {quote(classes[0])}; training needs examples of two or more"
        )
    if order is None and len(classes) > max(50, len(examples) // 2):
        raise ValueError(
            f"{place}: {len(classes):,} different labels for {len(examples):,} examples look like "
            "measurements or ids; bin them, or name another column with --label"
        )
    order = classes if source.holds_bags else order or numeric_order(classes, number_of)
    if order is None:
        raise ValueError(
            f"{place}: the order of the grades {quote_all(classes)} is not known; "
            "list them, lowest first, with --order"
        )
    return replace(examples, classes=list(order))


def read_for_model(
    source: Source, schema: Schema, width: int | None, classes: Sequence[Any] | None
) -> Examples:
    """Examples for a model of `width` features (None: photos), with labels if `classes`."""
    is_file = is_npy_name if source.holds_bags else is_image_name
    if source.path.is_dir() or is_file(source.path):
        if width is not None and not source.holds_bags:
            raise ValueError(f"{source.path}: the model takes a table, not photos; give it one")
        if source.path.is_dir() or classes is not None:
            return _from_folder(source, labelled=classes is not None, known=classes)
        return Examples([source.path], np.empty(0), {"path": [str(source.path)]})

    request = source.request
    needed = [] if classes is None else ["label"]
    if width is None or request.path or ("path" in schema.roles and not request.bag):
        needed.append("path")
    elif source.holds_bags:
        needed.append("bag")
    expected = [*request.names, *(schema.columns if schema.has_header else ())]
    table = Table(source.path, source.dialect, expected)
    selection = select_for_model(table, request, schema, width, needed)
    selection = replace(selection, roles={role: selection.roles[role] for role in needed})
    return _from_table(table, selection, classes)


def _from_folder(source: Source, labelled: bool, known: Sequence[Any] | None) -> Examples:
    folder = source.path
    if not folder.is_dir():
        raise ValueError(f"{folder}: one file has no label; give a table or a folder")
    if source.request.given:
        option = next(iter(source.request.roles), "drop")
        raise ValueError(
            f"{folder}: a folder has no columns; leave out --{option}, or give a table"
        )
    if source.holds_bags:
        files = find_files(folder, is_npy_name, ".npy bags")
    else:
        files = find_files(folder, is_image_name, "images")
    labels = np.empty(0)
    if labelled:
        names = subfolder_names(folder, files)
        labels = read_labels(names, lambda row: str(folder / names[row]), known)
    return Examples(files, labels, {"path": [str(path) for path in files]})


def _from_table(table: Table, selection: Schema, known: Sequence[Any] | None) -> Examples:
    roles = selection.roles
    inputs: Any
    inputs, rows = table.read(selection.features, roles)

    def where(role: str, row: int) -> str:
        return table.where(rows.index[row], roles[role])

    for role in roles:
        cells = rows[role].tolist()
        if role == "label":
            rows[role] = read_labels(cells, partial(where, role), known)
        elif "" in cells:
            raise ValueError(f"{where(role, cells.index(''))}: the {role} is empty; fill it in")
        elif role == "path":
            inputs = locate_files(table.path.parent, cells, partial(where, role))
        else:
            rows[role] = _unify_ids(cells, partial(where, role))
    if "bag" in roles:
        inputs, rows = _gather_bags(np.asarray(inputs), rows, where)

    labels = rows.pop("label").to_numpy() if "label" in roles else np.empty(0)
    kept = {role: column for role, column in roles.items() if role in ("label", "bag", "path")}
    ids = {role: rows[role].tolist() for role in rows.columns}
    return Examples(inputs, labels, ids, replace(selection, roles=kept))


def _unify_ids(ids: list[str], where: Callable[[int], str]) -> list[str]:
    """Ids are text. Two are the same only if no one could see the difference."""
    first_form: dict[str, str] = {}
    unified = {}
    for name in dict.fromkeys(ids):
        appearance = unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")
        unified[name] = first_form.setdefault(appearance, name)
    first_alike: dict[str, str] = {}
    for name in first_form.values():
        if (alike := first_alike.setdefault(name_key(name), name)) != name:
            message = f"kept {quote(name)} apart from {quote(alike)}; spell them alike to join them"
            warn(where(ids.index(name)), message)
            break
    return [unified[name] for name in ids]


def _gather_bags(
    features: NDArray[np.float64], rows: pd.DataFrame, where: Callable[[str, int], str]
) -> tuple[list[NDArray[np.float64]], pd.DataFrame]:
    """Bags in order of first appearance, each with its rows in the table's order."""
    bag_of_row, _ = pd.factorize(rows["bag"])
    bags = rows.drop_duplicates("bag")
    if len(clashes := np.argwhere(rows.to_numpy() != bags.to_numpy()[bag_of_row])):
        row, column = clashes[0]
        role, first = rows.columns[column], bags.iloc[bag_of_row[row]]
        raise ValueError(
            f"{where(role, row)}: bag {quote(first['bag'])} has {role} "
            f"{quote(rows[role].iloc[row])} here and {quote(first[role])} on line {first.name}; "
            f"give all its rows the same {role}"
        )
    packed = features[np.argsort(bag_of_row, kind="stable")]
    return np.split(packed, np.bincount(bag_of_row).cumsum()[:-1]), bags


def _warn_of_counters(table: Table, selection: Schema) -> None:
    """Row numbers give the label away whenever a table is sorted by it."""
    for column in selection.features[:2]:
        cells = table.peek(column)
        counters = ([str(start + i) for i in range(len(cells))] for start in (0, 1))
        if len(cells) >= 10 and cells in counters:
            warn(table.path, f"{table.title(column)} counts the rows; if it is an id, pass --drop")
