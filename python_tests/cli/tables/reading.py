"""Small tables, and short ways to read them."""

import warnings
from contextlib import contextmanager
from dataclasses import replace

from ordinal_ext.cli.tables.columns import Request
from ordinal_ext.cli.tables.delimited import Dialect
from ordinal_ext.cli.tables.examples import Source, Trained, read_for_model, read_for_training
from ordinal_ext.data.schema import ReadOptions, Schema


def save(folder, content, name="t.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def source(path, /, *, bags=False, dialect=None, **columns):
    return Source(path, bags or "bag" in columns, Request(**columns), dialect or Dialect())


def as_arrays(examples):
    """With the numbers that a network would take."""
    if examples.files:
        return examples
    dataset = Schema.learn(examples.inputs, ReadOptions(categorical=examples.categorical))[1]
    return replace(examples, inputs=list(dataset) if "bag" in examples.ids else dataset.values)


def for_training(path, /, order=None, **options):
    return as_arrays(read_for_training(source(path, **options), order))


def as_trained(path, /, training, *, labelled=True, **options):
    """Reads `path` for a model that was trained on the examples `training`."""
    selection = training.selection
    options.setdefault("bags", "bag" in selection.roles)
    trained = Trained(selection, len(selection.features) or None, (), training.classes)
    return as_arrays(read_for_model(source(path, **options), trained, labelled=labelled))


@contextmanager
def recorded_warnings():
    """Gives a list that holds the warnings' texts once the block has ended."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts += [str(warning.message) for warning in caught]
