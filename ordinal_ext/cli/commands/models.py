"""From a command's options to plain values, and from those to examples and estimators."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ordinal_ext.cli.settings import SETTINGS
from ordinal_ext.cli.tables.columns import Request, Selection
from ordinal_ext.cli.tables.delimited import Dialect
from ordinal_ext.cli.tables.examples import Examples, Source, Trained, read_for_model
from ordinal_ext.cli.tables.spellings import read_labels, typed_labels
from ordinal_ext.data.cells import any_number, name_key
from ordinal_ext.data.images import Photos
from ordinal_ext.data.labels import numeric_order
from ordinal_ext.data.messages import quote, warn
from ordinal_ext.training import CNNPOR, ConvMPT, load

Model = CNNPOR | ConvMPT

_OPPOSITES = {"true": "false", "yes": "no", "positive": "negative"}


@dataclass(frozen=True)
class Plan:
    """The model that `train` or `cv` is to fit."""

    kind: str
    settings: dict[str, Any]  # those that were given
    order: Sequence[Any] | None

    def new_model(self, examples: Examples) -> Model:
        classes = examples.classes
        settings: dict[str, Any] = self.settings | {"categorical": examples.categorical or None}
        if self.kind == "convmpt":
            settings["pos_label"] = positive_class(settings.get("pos_label"), classes)
            return ConvMPT(**settings)
        if isinstance(weights := settings.get("class_weight"), dict):
            grades = read_labels(list(weights), lambda _: "--class-weight", classes)
            settings["class_weight"] = dict(zip(grades.tolist(), weights.values(), strict=True))
        return CNNPOR(order=classes, **settings)


def positive_class(name: str | None, classes: list[Any]) -> Any:
    """The one that `--pos-label` names. Of two, else the higher number or the word that says so."""
    if name is not None:
        return read_labels([name], lambda _: "--pos-label", classes).item()
    if len(classes) > 2:
        return None
    if numbers := numeric_order(classes, any_number):
        return numbers[1]
    for positive, negative in (classes, classes[::-1]):
        if _OPPOSITES.get(name_key(str(positive))) == name_key(str(negative)):
            return positive
    first, second = map(quote, classes)
    raise ValueError(f"is {first} or {second} the class to detect? Name it with --pos-label")


def plain_values(options: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a command's `run`: `source`, any `plan`, and its other options by name."""

    def take(names: Sequence[str]) -> dict[str, Any]:
        return {name: options.pop(name) for name in names if name in options}

    kind = options.pop("kind", None)
    request = Request(**take([field.name for field in fields(Request)]))
    dialect = Dialect(**take([field.name for field in fields(Dialect)]))
    data, root = options.pop("data"), options.pop("root")
    options["source"] = Source(data, kind == "convmpt", request, dialect, root)
    if kind is not None:
        order = options.pop("order", None)
        settings = {"verbose": True} | take(list(SETTINGS[kind]))
        options["plan"] = Plan(kind, settings, order and typed_labels(order))
    return options


def load_model(path: Path, device: str | None, decode: str | None, interval: float | None) -> Model:
    """A stored model, checked against the options that only grades have."""
    model = load(path, device=device)
    for name, given in (("decode", decode), ("interval", interval)):
        if given is not None and not isinstance(model, CNNPOR):
            raise ValueError(f"{path}: --{name} is for the grades of a cnnpor model; leave it out")
    if interval is not None and not hasattr(model, "conformity_"):
        warn(str(path), "its intervals promise nothing until 'ordinal-ext calibrate' has run")
    return model if decode is None else model.set_params(decode=decode)


def photos_of(model: Model, examples: Examples) -> Photos | None:
    """The examples as the model sees them, if they are photos."""
    schema = model.inputs_
    if schema.kind != "photos":
        return None
    return Photos(examples.files, (schema.shape[1], schema.shape[2]), schema.levels)


def read_data_for(
    model: Model, path: Path, source: Source, *, labelled: bool, calibrating: bool = False
) -> Examples:
    """`path` is the model's file, for messages."""
    schema = model.inputs_
    source = replace(source, holds_bags=schema.kind == "bags")
    if source.request.bag is not None and not source.holds_bags:
        raise ValueError(f"{path}: this model grades rows or photos; leave out --bag")
    names = schema.names or []
    selection = Selection(names, has_header=bool(names), features=list(range(len(names))))
    if (stored := model.metadata_.get("table")) is not None:
        try:
            selection = Selection.from_json(stored)
        except ValueError as error:
            raise ValueError(f"{path}: {error}; train the model again") from None
    trained = Trained(
        selection,
        width=getattr(model, "n_features_in_", None),
        categorical=[c for c, each in enumerate(schema.categories or ()) if each is not None],
        classes=(model.order_ if isinstance(model, CNNPOR) else model.classes_).tolist(),
    )
    return read_for_model(source, trained, labelled=labelled, calibrating=calibrating)
