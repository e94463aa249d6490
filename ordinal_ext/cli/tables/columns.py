"""Which column of a table plays which part, in training and whenever the model is applied."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ordinal_ext.cli.tables.layout import MissingColumns
from ordinal_ext.cli.tables.table import Table
from ordinal_ext.data.cells import name_key
from ordinal_ext.data.messages import quote_all, warn

_ROLES = ("label", "bag", "path", "group", "fold", "id", "weight")
_ROLE_NAMES = frozenset({"bag", "group", "fold"})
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
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()

    @property
    def roles(self) -> dict[str, str]:
        return {role: name for role in _ROLES if (name := getattr(self, role)) is not None}

    @property
    def given(self) -> list[str]:
        return [*self.roles.values(), *self.drop, *self.keep, *self.categorical]

    @property
    def names(self) -> list[str]:
        return [name for name in self.given if not name.isdecimal()]

    def columns(self, table: Table, *options: str) -> list[int]:
        """Those that the options which take lists name."""
        return [table.find(name, f"--{o}") for o in options for name in getattr(self, o)]


@dataclass(frozen=True)
class Selection:
    """The parts of a table's columns, by position. A model stores its training table's."""

    columns: list[str] = field(default_factory=list)  # empty if the model saw no table
    has_header: bool = False
    features: list[int] = field(default_factory=list)
    roles: dict[str, int] = field(default_factory=dict)

    @property
    def feature_names(self) -> list[str] | list[int]:
        if self.has_header:
            return [self.columns[column] for column in self.features]
        return [column + 1 for column in self.features]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Any) -> "Selection":
        with suppress(TypeError, AttributeError, KeyError):
            selection = cls(*(stored[each.name] for each in fields(cls)))
            places = [*selection.features, *selection.roles.values()]
            named = all(isinstance(name, str) for name in selection.columns)
            in_range = all(type(c) is int and 0 <= c < len(selection.columns) for c in places)
            if named and in_range and selection.roles.keys() <= set(_ROLES):
                return selection
        raise ValueError("its record of the training columns is damaged")


def select_for_training(table: Table, request: Request) -> Selection:
    roles = _requested_roles(table, request)
    if table.has_empty_tail and not table.has_header:
        warn(table.path, f"left out the empty cells after column {len(table.names)}")
    if "label" not in roles:
        roles["label"] = _default_label(table, request, roles)
    kept = request.columns(table, "keep", "categorical")
    for column in unclaimed(table, request, roles):
        key = name_key(table.names[column])
        if "path" in roles and key == "group" and "group" not in roles:
            raise ValueError(f"{table.place(column)} may hold groups; pass it to --group or --drop")
        if "path" not in roles and key in _ROLE_NAMES and column not in kept:
            raise ValueError(
                f"{table.place(column)} may or may not be a feature; "
                f"pass it to --{key} or --drop, or else to --keep or --categorical"
            )
    features = [] if "path" in roles else _remaining_columns(table, request, roles)
    if not features and "path" not in roles:
        fault = "no column is left to be a feature; add one, or use --path"
        raise MissingColumns(f"{table.path}: {fault}")
    for column in features if table.has_header else ():
        table.lookup(table.names[column])  # Refuses a name that could not be found again.
    if others := [column for column in kept if column not in features]:
        fault = "is no feature; leave it out of --keep and --categorical"
        raise ValueError(f"{table.place(others[0])} {fault}")
    return Selection(table.names, table.has_header, features, roles)


def select_for_model(
    table: Table, request: Request, trained: Selection, width: int | None, needed: Sequence[str]
) -> Selection:
    """Finds a model's `width` features (None: it reads files) and the `needed` roles."""
    roles = _requested_roles(table, request)
    features = None
    if trained.has_header and table.has_header:
        wanted = {r: c for r, c in trained.roles.items() if r not in roles}
        wanted = {r: c for r, c in wanted.items() if r in (*needed, "label", "id", "group")}
        used = [] if "path" in roles else trained.features
        names = [trained.columns[column] for column in (*used, *wanted.values())]
        found = table.match(names)
        for name, column, role in zip(names, found, [*[""] * len(used), *wanted], strict=True):
            if column is None and role in ("", *needed):
                purpose = f"--{role}" if role else "a feature"
                raise table.missing_column(name, f"{purpose}, as in the model's training table")
        features = [column for column in found[: len(used)] if column is not None] or None
        roles |= {r: c for r, c in zip(wanted, found[len(used) :], strict=True) if c is not None}
    elif positions := _training_positions(table, request, trained):
        features = [positions[column] for column in trained.features] or None
        roles = {r: positions[c] for r, c in trained.roles.items() if c in positions} | roles

    for role in needed:
        if role not in roles:
            if (column := table.lookup(role)) is None:
                raise MissingColumns(f"{table.path}: the {role} column is not known; pass --{role}")
            roles[role] = column
    if "path" in roles:
        return Selection(table.names, table.has_header, [], roles)
    if features is None:
        features = _remaining_columns(table, request, roles)
    if len(features) != width:
        raise MissingColumns(
            f"{table.path}: {len(features)} columns would be features, and the model takes "
            f"{width}; name the other columns with --label, --bag or --drop, or add the missing"
        )
    for role, column in roles.items():
        if column in features:
            fault = f"is a feature of the model; give --{role} another column"
            raise ValueError(f"{table.place(column)} {fault}")
    return Selection(table.names, table.has_header, features, roles)


def _requested_roles(table: Table, request: Request) -> dict[str, int]:
    roles = {role: table.find(name, f"--{role}") for role, name in request.roles.items()}
    for role, column in roles.items():
        if role != "label" and column == roles.get("label"):
            raise ValueError(
                f"{table.path}: --label and --{role} both name {table.title(column)}; change one"
            )
    return roles


def unclaimed(table: Table, request: Request, roles: dict[str, int]) -> list[int]:
    claimed = {*roles.values(), *request.columns(table, "drop")}
    return [column for column in range(len(table.names)) if column not in claimed]


def _default_label(table: Table, request: Request, roles: dict[str, int]) -> int:
    """The column named label. Without a header, the last one that has no other part."""
    kept = request.columns(table, "keep", "categorical")
    free = [column for column in unclaimed(table, request, roles) if column not in kept]
    if table.has_header:
        if (column := table.lookup("label")) in free:
            return column
        fault = f"name the labels' column with --label; the columns are {quote_all(table.names)}"
        raise MissingColumns(f"{table.path}: {fault}")
    if not free:
        raise MissingColumns(f"{table.path}: no column is left to be the label; add one")
    warn(table.path, f"took {table.title(free[-1])} as the label; --label names another")
    return free[-1]


def _remaining_columns(table: Table, request: Request, roles: dict[str, int]) -> list[int]:
    features, indexes = [], _count_saved_indexes(table)
    kept = set(request.columns(table, "keep", "categorical"))
    for column in unclaimed(table, request, roles):
        key = name_key(table.names[column])
        if column in kept:
            features.append(column)
            continue
        if key == "label" or key in _ROLE_NAMES:
            reason = "its name gives it another part"
        elif _UNNAMED.fullmatch(key) and not any(table.peek(column)):
            reason = "it has no name"
        elif column < indexes:
            reason = "it is a saved index"
        elif not key:
            advice = f"name it, or pass {column + 1} to --drop or --keep"
            raise ValueError(f"{table.path}: column {column + 1} has values but no name; {advice}")
        else:
            features.append(column)
            continue
        warn(table.path, f"left out {table.title(column)}, as {reason}; --keep makes it a feature")
    return features


def _count_saved_indexes(table: Table) -> int:
    """The row labels that pandas or R writes first: one column, or more after several saves."""
    for column, key in enumerate(map(name_key, table.names)):
        cells = table.peek(column)
        is_numbering = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
        if not (_UNNAMED.fullmatch(key) or (key in _INDEX_NAMES and is_numbering)):
            return column
    return len(table.names)


def _training_positions(table: Table, request: Request, trained: Selection) -> dict[int, int]:
    """Where the training table's columns are in a table that cannot be matched by name.

    It has either all of them or only those that the model uses, with or without the label.
    """
    present = range(_count_saved_indexes(table), len(table.names))
    every = list(range(len(trained.columns)))
    layouts, label = [every], trained.roles.get("label")
    # An empty last column looks like one column fewer, and must not pass for an absent label.
    if not request.given and not (table.has_empty_tail and len(present) + 1 == len(every)):
        used = sorted({*trained.features, *trained.roles.values()})
        layouts.append(used)
        layouts += [[c for c in layout if c != label] for layout in layouts]
        for absent in ({"label", "group"}, {"label", "group", "id"}):
            others = (column for role, column in trained.roles.items() if role not in absent)
            layouts.append(sorted({*trained.features, *others}))
    fitting = {tuple(layout) for layout in layouts if len(layout) == len(present)}
    if len(fitting) != 1:
        if trained.roles and not request.given:
            raise MissingColumns(
                f"{table.path}: its {len(present)} columns cannot be matched by position to the "
                f"{len(every)} of the model's training table; lay it out like that table"
            )
        return {}
    (layout,) = fitting
    if trained.has_header or table.has_header or len(layout) < len(every):
        unlabelled = "" if label in layout else ", less the label"
        message = f"matched the columns by position to the model's training table{unlabelled}"
        warn(table.path, message)
    return dict(zip(layout, present, strict=True))
