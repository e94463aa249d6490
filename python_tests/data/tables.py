"""Small tables, and short ways to read them."""

import warnings
from contextlib import contextmanager
from dataclasses import replace

import pandas as pd

from ordinal_ext.data.columns import Request
from ordinal_ext.data.delimited import Dialect
from ordinal_ext.data.examples import Source, read_for_model, read_for_training


def save(folder, content, name="t.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def source(path, /, *, bags=False, dialect=None, **columns):
    return Source(path, bags or "bag" in columns, Request(**columns), dialect or Dialect())


def as_arrays(examples):
    if isinstance(examples.inputs, pd.DataFrame):
        return replace(examples, inputs=examples.inputs.to_numpy())
    return replace(examples, inputs=examples.files or [bag.to_numpy() for bag in examples.inputs])


def for_training(path, /, order=None, **options):
    return as_arrays(read_for_training(source(path, **options), order))


def as_trained(path, /, training, *, labelled=True, **options):
    """Reads `path` for a model that was trained on the examples `training`."""
    schema = training.schema
    options.setdefault("bags", "bag" in schema.roles)
    classes = training.classes if labelled else None
    width = len(schema.features) or None
    return as_arrays(read_for_model(source(path, **options), schema, width, classes))


@contextmanager
def recorded_warnings():
    """Gives a list that holds the warnings' texts once the block has ended."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts += [str(warning.message) for warning in caught]
