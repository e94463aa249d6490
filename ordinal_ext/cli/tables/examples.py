"""What a table or a folder holds, ready for an estimator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ordinal_ext.cli.tables import features, folders, roles
from ordinal_ext.cli.tables.columns import (
    Request,
    Selection,
    select_for_model,
    select_for_training,
    unclaimed,
)
from ordinal_ext.cli.tables.delimited import Dialect
from ordinal_ext.cli.tables.spellings import read_labels, typed_labels
from ordinal_ext.cli.tables.table import Cells, Table, open_table, positions
from ordinal_ext.data.cells import any_number
from ordinal_ext.data.feature_files import is_feature_file
from ordinal_ext.data.ids import is_named_like_an_id
from ordinal_ext.data.images import is_image_name
from ordinal_ext.data.labels import numeric_order
from ordinal_ext.data.messages import quote, quote_all, warn
from ordinal_ext.data.schema import ReadOptions, Schema

_REMEMBERED = ("label", "bag", "path", "id", "group")


@dataclass(frozen=True)
class Source:
    """A table or a folder, and what the user said about it."""

    path: Path
    holds_bags: bool  # in training, also that its classes have no order
    request: Request = field(default_factory=Request)
    dialect: Dialect = field(default_factory=Dialect)
    root: Path | None = None  # where the files that a table lists lie, if not beside it


@dataclass(frozen=True)
class Trained:
    """What a model asks of later data."""

    selection: Selection = field(default_factory=Selection)
    width: int | None = None  # its number of columns; None for photos
    categorical: Sequence[int] = ()  # counted among them
    classes: Sequence[Any] = ()


@dataclass(frozen=True)
class Examples:
    """Rows, bags or files. Every list has one entry for each of them."""

    inputs: Any  # a data frame, a list of them (bags), or a list of paths
    labels: NDArray[Any]  # empty if they were not asked for
    ids: dict[str, list[str]]  # by role: id, bag, path, group or fold
    selection: Selection = field(default_factory=Selection)
    weights: NDArray[np.float64] | None = None
    classes: list[Any] = field(default_factory=list)  # for training; grades are lowest first
    categorical: Sequence[Any] = ()  # for training: the features' names for `categorical=`

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def files(self) -> list[Path]:
        return list(self.inputs) if "path" in self.ids else []

    @property
    def groups(self) -> list[str] | None:
        return self.ids.get("group")

    @property
    def fit_options(self) -> dict[str, Any]:
        weights = {} if self.weights is None else {"sample_weight": self.weights}
        return {"groups": self.groups, **weights}

    def as_trained(self) -> Trained:
        """What a model of these examples will ask of its validation data."""
        if self.files:
            return Trained(self.selection, classes=self.classes)
        frame = self.inputs[0] if isinstance(self.inputs, list) else self.inputs
        categorical = np.flatnonzero(frame.dtypes == "category").tolist()
        return Trained(self.selection, frame.shape[1], categorical, self.classes)

    def describe(self) -> str:
        noun = "files" if "path" in self.ids else "bags" if "bag" in self.ids else "rows"
        width = f" of {len(self.selection.features):,} features" if self.selection.features else ""
        groups = f" in {len(set(self.groups)):,} groups" if self.groups else ""
        return f"{len(self):,} {noun}{width}{groups}, labelled {quote_all(self.classes)}"

    def take(self, rows: NDArray[np.intp]) -> "Examples":
        def pick(items: Any) -> Any:
            return [items[i] for i in rows] if isinstance(items, list) else items.take(rows, axis=0)

        ids = {role: pick(cells) for role, cells in self.ids.items()}
        weights = None if self.weights is None else pick(self.weights)
        labels = pick(self.labels)
        return replace(self, inputs=pick(self.inputs), labels=labels, ids=ids, weights=weights)


def read_for_training(source: Source, order: Sequence[Any] | None = None) -> Examples:
    """Labelled examples of at least two classes; for grades, with their order settled."""
    if source.path.is_dir():
        examples = _from_folder(source, order, labelled=True, training=True, distinct=True)
        return _with_classes(examples, source, order, str(source.path), folders.leading_number)

    request = source.request
    select = partial(select_for_training, request=request)
    expected = [*request.names, *([] if request.label else ["label"])]
    table, selection = open_table(source.path, source.dialect, expected, select)
    if source.holds_bags and not {"bag", "path"} & selection.roles.keys():
        advice = "name the bags' column with --bag, or that of their files with --path"
        raise ValueError(f"{source.path}: {advice}")
    label = selection.roles["label"]
    if (grades := table.declared(label)) and grades.is_ordered and not source.holds_bags:
        order = order or typed_labels(grades.names)

    cells, categorical = _read_training_cells(table, selection, request)
    selection = replace(selection, features=positions(cells.features))
    names = dict(zip(selection.features, selection.feature_names, strict=True))
    examples = _from_table(table, selection, cells, names, source, order, distinct=True)
    examples = replace(examples, categorical=[names[c] for c in categorical if c in names])
    return _with_classes(examples, source, order, table.place(label), any_number)


def read_for_model(
    source: Source, trained: Trained, *, labelled: bool, calibrating: bool = False
) -> Examples:
    """Examples for a model. Calibration needs the groups that training had, and no file twice."""
    known, width = trained.classes, trained.width
    is_bag = source.holds_bags and is_feature_file(source.path)
    if source.path.is_dir() or is_bag or is_image_name(source.path):
        if width is not None and not source.holds_bags:
            raise ValueError(f"{source.path}: the model takes a table, not photos; give it one")
        if source.path.is_dir() or labelled:
            return _from_folder(source, known, labelled=labelled, distinct=calibrating)
        return Examples([source.path], np.empty(0), {"path": [str(source.path)]})

    request, before = source.request, trained.selection
    needed = ["label"] * labelled + ["group"] * (calibrating and "group" in before.roles)
    if width is None or request.path or ("path" in before.roles and not request.bag):
        needed.append("path")
    elif source.holds_bags or "bag" in before.roles:
        needed.append("bag")
    expected = [*request.names, *(before.columns if before.has_header else ())]
    select = partial(select_for_model, request=request, trained=before, width=width, needed=needed)
    table, found = open_table(source.path, source.dialect, expected, select)
    if "id" in before.roles and "id" not in found.roles and not labelled:
        warn(source.path, "it lacks the column of ids that training had; --id names another")
    used = [*needed, "id", *["group"] * labelled]
    selection = replace(found, roles={r: found.roles[r] for r in used if r in found.roles})

    categorical = [selection.features[c] for c in trained.categorical if selection.features]
    cells = table.read(selection.features, categorical, selection.roles)
    named = before if before.features and selection.features else selection
    names = dict(zip(selection.features, named.feature_names, strict=True))
    return _from_table(table, selection, cells, names, source, known, distinct=calibrating)


def check_cells(examples: Examples) -> None:
    """Give the errors and the notes that fitting a model to all these examples would give."""
    if not examples.files:
        Schema.learn(examples.inputs, ReadOptions(categorical=examples.categorical))


def _read_training_cells(
    table: Table, selection: Selection, request: Request
) -> tuple[Cells, list[int]]:
    """The cells less empty columns and ids; and the columns that must be named as categorical."""
    if "path" in selection.roles:
        # No other column is a feature, but a patient's slides still belong together.
        others = [] if request.group else unclaimed(table, request, selection.roles)
        ids = [column for column in others if is_named_like_an_id(table.names[column])]
        cells = table.read(ids, ids, selection.roles)
        features.refuse_repeated_ids(table, cells.features, "--group, --id or --drop")
        return cells._replace(features=cells.features[[]]), []

    categorical, kept = (request.columns(table, option) for option in ("categorical", "keep"))
    cells = table.read(selection.features, categorical, selection.roles)
    categorical += [c for c in kept if features.holds_text(cells.features[c], cells.decimal)]
    for column in selection.features:  # The estimators would take these as numbers.
        declared = table.declared(column)
        if (
            declared
            and declared.is_nominal
            and any(any_number(n) is not None for n in declared.names)
        ):
            categorical.append(column)
    if categorical:
        cells = cells._replace(
            features=cells.features.astype(dict.fromkeys(categorical, "category"))
        )
    named = {*kept, *request.columns(table, "categorical")}
    if (used := features.find_features(table, cells, named)) != selection.features:
        cells = cells._replace(features=cells.features[used])
    return cells, sorted(set(categorical))


def _with_classes(
    examples: Examples,
    source: Source,
    order: Sequence[Any] | None,
    place: str,
    number_of: Callable[[str], float | None],
) -> Examples:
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


def _from_folder(
    source: Source,
    known: Sequence[Any] | None,
    *,
    labelled: bool,
    distinct: bool,
    training: bool = False,
) -> Examples:
    folder = source.path
    if not folder.is_dir():
        raise ValueError(f"{folder}: one file has no label; give a table or a folder")
    if options := [name for name, value in vars(source.request).items() if value]:
        fault = f"a folder has no columns; leave out --{options[0]}, or give a table"
        raise ValueError(f"{folder}: {fault}")
    if source.root is not None:
        raise ValueError(f"{folder}: a folder lists no files; leave out --root, or give a table")
    files = folders.find_files(folder, prefer_features=source.holds_bags, training=training)
    if distinct:
        folders.refuse_repeats(files, folder, lambda row: quote(files[row].relative_to(folder)))
    labels = np.empty(0)
    if labelled:
        names = folders.subfolder_names(folder, files)
        labels = read_labels(names, lambda row: str(folder / names[row]), known)
    return Examples(files, labels, {"path": [str(path) for path in files]})


def _from_table(
    table: Table,
    selection: Selection,
    cells: Cells,
    names: dict[int, Any],
    source: Source,
    known: Sequence[Any] | None,
    *,
    distinct: bool,
) -> Examples:
    """`names` has the name under which the model knows each feature."""
    columns = dict(selection.roles)
    if source.root is not None and "path" not in columns:
        raise ValueError(f"{table.path}: --root needs a column of files; name it with --path")
    rows = roles.read_roles(table, columns, cells, known)
    inputs: Any = cells.features.set_axis(list(names.values()), axis=1)
    # The estimators read what is still text, and name a faulty cell by these and its line.
    inputs.attrs = {"source": str(table.path), "decimal": cells.decimal}
    if "path" in columns:
        lines, root = rows.index.tolist(), source.root or table.path.parent
        inputs = folders.locate_files(
            root, rows["path"].tolist(), lambda row: table.where(lines[row], columns["path"])
        )
        if distinct:
            folders.refuse_repeats(inputs, table.path, lambda r: f"{table.row_word} {lines[r]}")
    elif "bag" in columns:
        inputs, rows = roles.gather_bags(table, columns, inputs, rows)
    if "label" in columns and "group" not in columns and roles.repeats(rows.get("id")):
        columns["group"] = columns["id"]
        rows = rows.assign(group=roles.read_groups(table, columns["id"], rows["id"]))

    labels = rows["label"].to_numpy() if "label" in columns else np.empty(0)
    weights = rows["weight"].to_numpy() if "weight" in columns else None
    ids = {role: rows[role].tolist() for role in columns if role not in ("label", "weight")}
    remembered = {role: column for role, column in columns.items() if role in _REMEMBERED}
    return Examples(inputs, labels, ids, replace(selection, roles=remembered), weights)
