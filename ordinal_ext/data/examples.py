"""What a table or a folder holds, ready for an estimator."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.data.cells import any_number, name_key
from ordinal_ext.data.columns import Request, Schema, select_for_model, select_for_training
from ordinal_ext.data.delimited import Dialect
from ordinal_ext.data.feature_files import is_feature_file
from ordinal_ext.data.folders import (
    find_files,
    leading_number,
    locate_files,
    subfolder_names,
)
from ordinal_ext.data.images import is_image_name
from ordinal_ext.data.labels import numeric_order, read_labels, typed_labels
from ordinal_ext.data.messages import quote, quote_all, warn
from ordinal_ext.data.table import Table


@dataclass(frozen=True)
class Source:
    """A table or a folder, and what the user said about it."""

    path: Path
    holds_bags: bool  # in training, also that its classes have no order
    request: Request = field(default_factory=Request)
    dialect: Dialect = field(default_factory=Dialect)
    root: Path | None = None  # where the files that a table lists lie, if not beside it


@dataclass(frozen=True)
class Examples:
    """Rows, bags or files. Every list has one entry for each of them."""

    inputs: Any  # a data frame, a list of them (bags), or a list of paths
    labels: NDArray[Any]  # empty if they were not asked for
    ids: dict[str, list[str]]  # as written, by role: id, bag, path, group or fold
    schema: Schema = field(default_factory=Schema)
    classes: list[Any] = field(default_factory=list)  # for training; grades are lowest first
    weights: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def files(self) -> list[Path]:
        return list(self.inputs) if "path" in self.ids else []

    @property
    def fit_options(self) -> dict[str, Any]:
        return {} if self.weights is None else {"sample_weight": self.weights}

    def describe(self) -> str:
        noun = "files" if "path" in self.ids else "bags" if "bag" in self.ids else "rows"
        features = f" of {len(self.schema.features):,} features" if self.schema.features else ""
        return f"{len(self):,} {noun}{features}, labelled {quote_all(self.classes)}"

    def take(self, rows: NDArray[np.intp]) -> "Examples":
        def pick(items: Any) -> Any:
            return [items[i] for i in rows] if isinstance(items, list) else items.take(rows, axis=0)

        ids = {role: pick(cells) for role, cells in self.ids.items()}
        weights = None if self.weights is None else pick(self.weights)
        labels = pick(self.labels)
        return replace(self, inputs=pick(self.inputs), labels=labels, ids=ids, weights=weights)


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
            advice = "name the bags' column with --bag, or that of their files with --path"
            raise ValueError(f"{source.path}: {advice}")
        place = f"{source.path}: {table.title(selection.roles['label'])}"
        declared = table.declared_order(selection.roles["label"])
        if declared and order is None and not source.holds_bags:
            order = typed_labels(declared)
            warn(place, f"took the declared order, {quote_all(order)}; --order overrides that")
        examples = _from_table(table, selection, order, source.root, trained=None)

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
    is_bag = source.holds_bags and is_feature_file(source.path)
    if source.path.is_dir() or is_bag or is_image_name(source.path):
        if width is not None and not source.holds_bags:
            raise ValueError(f"{source.path}: the model takes a table, not photos; give it one")
        if source.path.is_dir() or classes is not None:
            return _from_folder(source, labelled=classes is not None, known=classes)
        return Examples([source.path], np.empty(0), {"path": [str(source.path)]})

    request = source.request
    needed = [] if classes is None else ["label"]
    if width is None or request.path or ("path" in schema.roles and not request.bag):
        needed.append("path")
    elif source.holds_bags or "bag" in schema.roles:
        needed.append("bag")
    expected = [*request.names, *(schema.columns if schema.has_header else ())]
    table = Table(source.path, source.dialect, expected)
    selection = select_for_model(table, request, schema, width, needed)
    if "id" in selection.roles:
        needed.append("id")
    elif "id" in schema.roles and classes is None:
        warn(source.path, "it lacks the column of ids that training had; --id names another")
    selection = replace(selection, roles={role: selection.roles[role] for role in needed})
    return _from_table(table, selection, classes, source.root, trained=schema)


def _from_folder(source: Source, labelled: bool, known: Sequence[Any] | None) -> Examples:
    folder = source.path
    if not folder.is_dir():
        raise ValueError(f"{folder}: one file has no label; give a table or a folder")
    if options := [name for name, value in vars(source.request).items() if value]:
        fault = f"a folder has no columns; leave out --{options[0]}, or give a table"
        raise ValueError(f"{folder}: {fault}")
    if source.root is not None:
        raise ValueError(f"{folder}: a folder lists no files; leave out --root, or give a table")
    files = find_files(folder, prefer_features=source.holds_bags)
    labels = np.empty(0)
    if labelled:
        names = subfolder_names(folder, files)
        labels = read_labels(names, lambda row: str(folder / names[row]), known)
    return Examples(files, labels, {"path": [str(path) for path in files]})


def _from_table(
    table: Table,
    selection: Schema,
    known: Sequence[Any] | None,
    root: Path | None,
    trained: Schema | None,
) -> Examples:
    """`trained` is the schema of the model that is to read the table, or None in training."""
    roles = selection.roles
    if root is not None and "path" not in roles:
        raise ValueError(f"{table.path}: --root needs a column of files; name it with --path")
    features, rows = table.read(selection.features, selection.words, roles, training=not trained)
    if not trained:  # An empty column is left out, so later tables need not have it.
        used = np.flatnonzero(
            [kind == np.float64 or len(kind.categories) for kind in features.dtypes]
        )
        features = features.iloc[:, used] if len(used) < features.shape[1] else features
        selection = replace(selection, features=[selection.features[c] for c in used])
    words = np.flatnonzero(features.dtypes != np.float64).tolist()
    named = trained if trained and trained.features and "path" not in roles else selection
    inputs: Any = features.set_axis(named.feature_names, axis=1)

    def where(role: str, row: int) -> str:
        return table.where(rows.index[row], roles[role])

    for role in roles:
        cells = rows[role].tolist()
        if role == "label":
            rows[role] = read_labels(cells, partial(where, role), known)
        elif role == "id":
            continue
        elif "" in cells:
            raise ValueError(f"{where(role, cells.index(''))}: the {role} is empty; fill it in")
        elif role == "path":
            inputs = locate_files(root or table.path.parent, cells, partial(where, role))
        elif role == "weight":
            rows[role] = _read_weights(cells, partial(where, role))
        else:
            rows[role] = _unify_ids(cells, partial(where, role))
    if "bag" in roles:
        inputs, rows = _gather_bags(inputs, rows, where)

    labels = rows.pop("label").to_numpy() if "label" in roles else np.empty(0)
    weights = rows.pop("weight").to_numpy() if "weight" in roles else None
    kept = {role: roles[role] for role in roles if role in ("label", "bag", "path", "id")}
    ids = {role: rows[role].tolist() for role in rows.columns}
    schema = replace(selection, roles=kept, words=words)
    return Examples(inputs, labels, ids, schema, weights=weights)


def _read_weights(cells: list[str], where: Callable[[int], str]) -> list[float]:
    weights = {}
    for cell in dict.fromkeys(cells):
        if (weight := any_number(cell)) is None or weight < 0:
            fault = f"{quote(cell)} is not a weight; give a number of at least 0"
            raise ValueError(f"{where(cells.index(cell))}: {fault}")
        weights[cell] = weight
    return [weights[cell] for cell in cells]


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
    features: pd.DataFrame, rows: pd.DataFrame, where: Callable[[str, int], str]
) -> tuple[list[pd.DataFrame], pd.DataFrame]:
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
    packed = features.take(np.argsort(bag_of_row, kind="stable"))
    ends = pairwise([0, *np.bincount(bag_of_row).cumsum()])
    return [packed[start:end] for start, end in ends], bags
