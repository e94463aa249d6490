"""`ordinal-ext train`."""

import sys
from argparse import Namespace
from dataclasses import replace

from ordinal_ext.cli.models import new_model, read_training_data, source_of
from ordinal_ext.cli.output import check_outputs
from ordinal_ext.cli.processes import process_group, process_rank
from ordinal_ext.data.cells import quote
from ordinal_ext.data.columns import Request
from ordinal_ext.data.examples import Examples, read_for_model


def run(arguments: Namespace) -> None:
    if "patience" in arguments and arguments.valid is None:
        raise ValueError("--patience watches validation data; pass --valid DATA")
    examples = read_training_data(arguments)
    valid = None if arguments.valid is None else _read_validation_data(arguments, examples)
    if process_rank() == 0:
        inputs = [arguments.data, arguments.valid, *examples.files, *(valid.files if valid else ())]
        check_outputs({"--out": arguments.out}, inputs)

    model = new_model(arguments, examples)
    validation_data = None if valid is None else (valid.inputs, valid.labels)
    with process_group(arguments.device):
        model.fit(examples.inputs, examples.labels, validation_data=validation_data)
    if process_rank() == 0:
        model.inputs_.schema = examples.schema.to_json()
        model.save(arguments.out)
        has_one_task = arguments.kind == "convmpt" and len(examples.classes) == 2
        positive = f"; {quote(examples.classes[1])} is the positive class" if has_one_task else ""
        print(
            f"Trained on {examples.describe()}{positive}. Saved {arguments.out}.", file=sys.stderr
        )


def _read_validation_data(arguments: Namespace, training: Examples) -> Examples:
    """Its columns are matched to the training table's, as they will be by `evaluate`."""
    holds_bags = arguments.kind == "convmpt"
    source = replace(
        source_of(arguments, arguments.valid, holds_bags=holds_bags), request=Request()
    )
    width = len(training.schema.features) or None
    return read_for_model(source, training.schema, width, training.classes)
