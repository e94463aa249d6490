"""From a command's arguments to examples and estimators."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from ordinal_ext.cli.settings import SETTINGS
from ordinal_ext.data.cells import quote
from ordinal_ext.data.columns import Request, Schema
from ordinal_ext.data.delimited import Dialect
from ordinal_ext.data.examples import Examples, Source, read_for_model, read_for_training
from ordinal_ext.data.labels import read_labels, typed_labels
from ordinal_ext.training import CNNPOR, ConvMPT

Model = CNNPOR | ConvMPT


def source_of(arguments: Namespace, path: Path, *, holds_bags: bool) -> Source:
    def given(options: type[Request | Dialect]) -> dict[str, Any]:
        return {field.name: getattr(arguments, field.name, None) for field in fields(options)}

    return Source(path, holds_bags, Request(**given(Request)), Dialect(**given(Dialect)))


def read_training_data(arguments: Namespace) -> Examples:
    source = source_of(arguments, arguments.data, holds_bags=arguments.kind == "convmpt")
    order = _checked_order(arguments.order) if getattr(arguments, "order", None) else None
    return read_for_training(source, order)


def _checked_order(names: Sequence[str]) -> list[int] | list[str]:
    for position, name in enumerate(names):
        if name in names[:position]:
            raise ValueError(f"--order: {quote(name)} is listed twice; list each grade once")
    return typed_labels(names)


def new_model(arguments: Namespace, examples: Examples) -> Model:
    given = vars(arguments)
    settings = {"verbose": True, "device": arguments.device, "random_state": arguments.seed}
    settings |= {name: given[name] for name, *_ in SETTINGS[arguments.kind] if name in given}
    if arguments.kind == "convmpt":
        return ConvMPT(**settings)
    if isinstance(weights := settings.get("class_weight"), dict):
        grades = read_labels(list(weights), lambda _: "--class-weight", examples.classes)
        settings["class_weight"] = dict(zip(grades.tolist(), weights.values(), strict=True))
    return CNNPOR(order=examples.classes, **settings)


def classes_of(model: Model) -> list[Any]:
    """The labels that a fitted model knows; grades are lowest first."""
    classes: list[Any] = (model.order_ if isinstance(model, CNNPOR) else model.classes_).tolist()
    return classes


def read_data_for(model: Model, arguments: Namespace, *, labelled: bool) -> Examples:
    holds_bags = isinstance(model, ConvMPT)
    if arguments.bag is not None and not holds_bags:
        raise ValueError(f"{arguments.model}: this model grades rows or photos; leave out --bag")
    source = source_of(arguments, arguments.data, holds_bags=holds_bags)
    width = getattr(model, "n_features_in_", None)
    classes = classes_of(model) if labelled else None
    return read_for_model(source, _schema_of(model, arguments.model), width, classes)


def _schema_of(model: Model, path: Path) -> Schema:
    if model.inputs_.schema is not None:
        try:
            return Schema.from_json(model.inputs_.schema)
        except ValueError as error:
            raise ValueError(f"{path}: {error}; train the model again") from None
    names = [str(name) for name in getattr(model, "feature_names_in_", ())]
    return Schema(names, has_header=bool(names), features=list(range(len(names))))
