"""From a command's options to plain values, and from those to examples and estimators."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ordinal_ext.cli.settings import SETTINGS
from ordinal_ext.data.columns import Request, Schema
from ordinal_ext.data.delimited import Dialect
from ordinal_ext.data.examples import Examples, Source, read_for_model
from ordinal_ext.data.images import Photos
from ordinal_ext.data.labels import read_labels, typed_labels
from ordinal_ext.data.messages import warn
from ordinal_ext.training import CNNPOR, ConvMPT, load

Model = CNNPOR | ConvMPT


@dataclass(frozen=True)
class Plan:
    """The model that `train` or `cv` is to fit."""

    kind: str
    settings: dict[str, Any]  # those that were given
    order: Sequence[Any] | None

    def new_model(self, examples: Examples) -> Model:
        classes, schema = examples.classes, examples.schema
        names = schema.feature_names
        words = [names[feature] for feature in schema.words or ()]
        settings: dict[str, Any] = self.settings | {"categorical": words or None}
        if self.kind == "convmpt":
            if (name := settings.get("pos_label")) is not None:
                settings["pos_label"] = read_labels([name], lambda _: "--pos-label", classes).item()
            return ConvMPT(**settings)
        if isinstance(weights := settings.get("class_weight"), dict):
            grades = read_labels(list(weights), lambda _: "--class-weight", classes)
            settings["class_weight"] = dict(zip(grades.tolist(), weights.values(), strict=True))
        return CNNPOR(order=classes, **settings)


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


def classes_of(model: Model) -> list[Any]:
    """The labels that a fitted model knows; grades are lowest first."""
    classes: list[Any] = (model.order_ if isinstance(model, CNNPOR) else model.classes_).tolist()
    return classes


def photos_of(model: Model, examples: Examples) -> Photos | None:
    """The examples as the model sees them, if they are photos."""
    spec = model.inputs_
    if spec.kind != "photos":
        return None
    return Photos(examples.files, (spec.shape[1], spec.shape[2]), spec.levels)


def read_data_for(model: Model, path: Path, source: Source, *, labelled: bool) -> Examples:
    """`path` is the model's file, for messages."""
    source = replace(source, holds_bags=model.inputs_.kind == "bags")
    if source.request.bag is not None and not source.holds_bags:
        raise ValueError(f"{path}: this model grades rows or photos; leave out --bag")
    names = model.inputs_.feature_names or []
    schema = Schema(names, has_header=bool(names), features=list(range(len(names))))
    if model.inputs_.schema is not None:
        try:
            schema = Schema.from_json(model.inputs_.schema)
        except ValueError as error:
            raise ValueError(f"{path}: {error}; train the model again") from None
    encoding = model.inputs_.encoding
    schema = replace(schema, words=None if encoding is None else encoding.word_columns)
    width = getattr(model, "n_features_in_", None)
    return read_for_model(source, schema, width, classes_of(model) if labelled else None)
