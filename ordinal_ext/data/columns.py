"""Which column of a table plays which part, in training and whenever the model is applied."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from ordinal_ext.data.cells import name_key
from ordinal_ext.data.messages import warn
from ordinal_ext.data.table import Table

_ROLES = ("label", "bag", "path", "group", "fold", "id", "weight")
_NEVER_FEATURES = frozenset({"label", "bag", "group", "fold"})
_UNNAMED = re.compile(r"(unnamed: \d+(\.\d+)?|\.\.\.1)?")  # as pandas and readr re-save a blank
_INDEX_NAMES = frozenset({"index", "level 0", "#"})


@dataclass(frozen=True)
class Request:
    """The columns that a user named, each by its name or its position from 1."""

    label: str | None = None
    bag: str | None = None
    path: str | None = None
    group: str | None = None
    fold: str | None = None
    id: str | None = None
    weight: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()

    @property
    def roles(self) -> dict[str, str]:
        return {role: name for role in _ROLES if (name := getattr(self, role)) is not None}

    @property
    def given(self) -> list[str]:
        return [*self.roles.values(), *self.drop, *self.categorical]

    @property
    def names(self) -> list[str]:
        return [name for name in self.given if not name.isdecimal()]


@dataclass(frozen=True)
class Schema:
    """The parts of a table's columns, by position. A model stores its training table's."""

    columns: list[str] = field(default_factory=list)  # empty if the model saw no table
    has_header: bool = False
    features: list[int] = field(default_factory=list)
    roles: dict[str, int] = field(default_factory=dict)
    # The features that are words, counted among the features. None if gaps cannot be filled.
    words: list[int] | None = None

    @property
    def feature_names(self) -> list[str] | list[int]:
        if self.has_header:
            return [self.columns[column] for column in self.features]
        return [column + 1 for column in self.features]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Any) -> "Schema":
        with suppress(TypeError, AttributeError):
            schema = cls(**stored)
            places = [*schema.features, *schema.roles.values()]
            named = all(isinstance(name, str) for name in schema.columns)
            in_range = all(type(c) is int and 0 <= c < len(schema.columns) for c in places)
            has_words = set(schema.words or ()) <= set(range(len(schema.features)))
            if named and in_range and has_words and schema.roles.keys() <= set(_ROLES):
                return schema
        raise ValueError("its record of the training columns is damaged")


def select_for_training(table: Table, request: Request) -> Schema:
    roles = _requested_roles(table, request)
    if table.has_empty_tail and not table.has_header:
        warn(table.path, f"left out the empty cells after column {len(table.names)}")
    if "label" not in roles:
        roles["label"] = _default_label(table, request, roles)
    features = [] if "path" in roles else _remaining_columns(table, request, roles)
    if not features and "path" not in roles:
        raise ValueError(f"{table.path}: no column is left to be a feature; add one, or use --path")
    for column in features if table.has_header else ():
        table.lookup(table.names[column])  # Refuses a name that could not be found again.
    words = [table.find(name, "--categorical") for name in request.categorical]
    if others := [column for column in words if column not in features]:
        fault = "is no feature; leave it out of --categorical"
        raise ValueError(f"{table.path}: {table.title(others[0])} {fault}")
    return Schema(table.names, table.has_header, features, roles, [*map(features.index, words)])


def select_for_model(
    table: Table, request: Request, schema: Schema, width: int | None, needed: Sequence[str]
) -> Schema:
    """Finds a model's `width` features (None: it reads files) and the `needed` roles."""
    roles = _requested_roles(table, request)
    features = None
    if schema.has_header and table.has_header:
        if "path" not in roles and schema.features:
            features = [_named(table, schema, c, "a feature") for c in schema.features]
        for role in needed:
            if role not in roles and role in schema.roles:
                roles[role] = _named(table, schema, schema.roles[role], f"--{role}")
        for role in schema.roles.keys() & {"label", "id"} - roles.keys():  # They may be absent.
            column = table.lookup(schema.columns[schema.roles[role]])
            roles |= {} if column is None else {role: column}
    elif positions := _training_positions(table, request, schema):
        features = [positions[column] for column in schema.features] or None
        roles = {r: positions[c] for r, c in schema.roles.items() if c in positions} | roles

    for role in needed:
        if role not in roles:
            if (column := table.lookup(role)) is None:
                raise ValueError(f"{table.path}: the {role} column is not known; pass --{role}")
            roles[role] = column
    if "path" in roles:
        return Schema(table.names, table.has_header, [], roles)
    if features is None:
        features = _remaining_columns(table, request, roles)
    if len(features) != width:
        raise ValueError(
            f"{table.path}: {len(features)} columns would be features, and the model takes "
            f"{width}; name the other columns with --label, --bag or --drop, or add the missing"
        )
    for role, column in roles.items():
        if column in features:
            fault = f"is a feature of the model; give --{role} another column"
            raise ValueError(f"{table.path}: {table.title(column)} {fault}")
    return Schema(table.names, table.has_header, features, roles, schema.words)


def _requested_roles(table: Table, request: Request) -> dict[str, int]:
    roles = {role: table.find(name, f"--{role}") for role, name in request.roles.items()}
    for role, column in roles.items():
        if role != "label" and column == roles.get("label"):
            raise ValueError(
                f"{table.path}: --label and --{role} both name {table.title(column)}; change one"
            )
    return roles


def _named(table: Table, schema: Schema, trained: int, purpose: str) -> int:
    name = schema.columns[trained]
    column = table.lookup(name)
    # Where training had both t and T, neither stands in for the other.
    if column is None or (table.names[column] != name and table.names[column] in schema.columns):
        raise table.missing_column(name, f"{purpose}, as in the model's training table")
    return column


def _unclaimed(table: Table, request: Request, roles: dict[str, int]) -> list[int]:
    claimed = {*roles.values(), *(table.find(name, "--drop") for name in request.drop)}
    return [column for column in range(len(table.names)) if column not in claimed]


def _default_label(table: Table, request: Request, roles: dict[str, int]) -> int:
    """The column named label, or else the last one that has no other part."""
    keys = {column: name_key(table.names[column]) for column in _unclaimed(table, request, roles)}
    choices = [column for column, key in keys.items() if key == "label"] or [
        column for column, key in keys.items() if key and key not in _NEVER_FEATURES
    ]
    if not choices:
        raise ValueError(f"{table.path}: no column is left to be the label; add one")
    warn(table.path, f"took {table.title(choices[-1])} as the label; --label names another")
    return choices[-1]


def _remaining_columns(table: Table, request: Request, roles: dict[str, int]) -> list[int]:
    features, indexes = [], _count_saved_indexes(table)
    for column in _unclaimed(table, request, roles):
        key = name_key(table.names[column])
        if key in _NEVER_FEATURES:
            reason = "that name is never a feature's"
        elif _UNNAMED.fullmatch(key) and not any(table.peek(column)):
            reason = "it has no name"
        elif column < indexes:
            reason = "it is a saved index"
        elif not key:
            advice = f"name it, or pass --drop {column + 1}"
            raise ValueError(f"{table.path}: column {column + 1} has values but no name; {advice}")
        else:
            features.append(column)
            continue
        warn(table.path, f"left out {table.title(column)}, as {reason}")
    return features


def _count_saved_indexes(table: Table) -> int:
    """The row labels that pandas or R writes first: one column, or more after several saves."""
    for column, key in enumerate(map(name_key, table.names)):
        cells = table.peek(column)
        is_numbering = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
        if not (_UNNAMED.fullmatch(key) or (key in _INDEX_NAMES and is_numbering)):
            return column
    return len(table.names)


def _training_positions(table: Table, request: Request, schema: Schema) -> dict[int, int]:
    """Where the training table's columns are in a table that cannot be matched by name.

    It has either all of them or only those that the model uses, with or without the label.
    """
    present = range(_count_saved_indexes(table), len(table.names))
    every = list(range(len(schema.columns)))
    layouts, label = [every], schema.roles.get("label")
    # An empty last column looks like one column fewer, and must not pass for an absent label.
    if not request.given and not (table.has_empty_tail and len(present) + 1 == len(every)):
        used = sorted({*schema.features, *schema.roles.values()})
        layouts.append(used)
        layouts += [[c for c in layout if c != label] for layout in layouts]
        layouts.append([c for c in layouts[-1] if c != schema.roles.get("id")])
    fitting = {tuple(layout) for layout in layouts if len(layout) == len(present)}
    if len(fitting) != 1:
        if schema.roles and not request.given:
            raise ValueError(
                f"{table.path}: its {len(present)} columns cannot be matched by position to the "
                f"{len(every)} of the model's training table; lay it out like that table"
            )
        return {}
    (layout,) = fitting
    if schema.has_header or table.has_header or len(layout) < len(every):
        unlabelled = "" if label in layout else ", less the label"
        message = f"matched the columns by position to the model's training table{unlabelled}"
        warn(table.path, message)
    return dict(zip(layout, present, strict=True))
