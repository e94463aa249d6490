"""`ordinal-ext train`."""

import sys
from dataclasses import replace
from pathlib import Path

from ordinal_ext.cli.commands.models import Plan
from ordinal_ext.cli.processes import process_group, process_rank
from ordinal_ext.cli.reports.output import check_outputs
from ordinal_ext.cli.tables.columns import Request
from ordinal_ext.cli.tables.examples import Source, read_for_model, read_for_training
from ordinal_ext.data.messages import quote


def run(*, source: Source, plan: Plan, out: Path, valid: Path | None) -> None:
    if "patience" in plan.settings and valid is None:
        raise ValueError("--patience watches validation data; pass --valid DATA")
    examples = read_for_training(source, plan.order)
    inputs, validation_data = [source.path, *examples.files], None
    if valid is not None:
        # Its columns are matched to the training table's, as they will be by `evaluate`.
        other = replace(source, path=valid, request=Request())
        held_out = read_for_model(other, examples.as_trained(), labelled=True)
        inputs += [valid, *held_out.files]
        validation_data = held_out.inputs, held_out.labels
    if process_rank() == 0:
        check_outputs({"--out": out}, inputs)

    model = plan.new_model(examples)
    with process_group(plan.settings["device"]):
        model.fit(examples.inputs, examples.labels, validation_data, **examples.fit_options)
    if process_rank() == 0:
        model.metadata_["table"] = examples.selection.to_json()
        model.save(out)
        tasks = list(getattr(model, "positive_classes_", []))
        positive = f"; {quote(tasks[0])} is the positive class" if len(tasks) == 1 else ""
        if positive and "pos_label" not in plan.settings:
            positive += " (--pos-label chooses the other)"
        print(f"Trained on {examples.describe()}{positive}. Saved {out}.", file=sys.stderr)
