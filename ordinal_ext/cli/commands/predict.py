"""`ordinal-ext predict`."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from ordinal_ext.cli.commands.models import load_model, photos_of, read_data_for
from ordinal_ext.cli.reports import evidence
from ordinal_ext.cli.reports.output import (
    check_folder,
    check_outputs,
    new_folder,
    to_csv,
    write_results,
)
from ordinal_ext.cli.reports.predictions import BagPredictions, Predictions, predict, with_ids
from ordinal_ext.cli.tables.examples import Source
from ordinal_ext.training import ConvMPT


def run(
    *,
    model_file: Path,
    device: str,
    source: Source,
    out: Path | None,
    decode: str | None,
    interval: float | None,
    margins: bool,
    witnesses: Path | None,
    instances: Path | None,
    heatmaps: Path | None,
) -> None:
    model = load_model(model_file, device, decode, interval)
    asked = {
        "margins": margins,
        "witnesses": witnesses,
        "instances": instances,
        "heatmaps": heatmaps,
    }
    for name, given in asked.items():
        if given and not isinstance(model, ConvMPT):
            raise ValueError(f"{model_file}: only a convmpt model has {name}; leave out --{name}")
    examples = read_data_for(model, model_file, source, labelled=False)
    inputs = [model_file, source.path, *examples.files]
    outputs = {"--out": out, "--witnesses": witnesses, "--instances": instances}
    check_outputs(outputs, inputs)
    pictures = evidence.heat_map_files(heatmaps, examples) if heatmaps else []
    if heatmaps:
        check_folder("--heatmaps", heatmaps, pictures, [*inputs, *filter(None, outputs.values())])

    files: dict[Path, bytes] = {}
    maps: Iterable[bytes] = []
    predictions: Predictions
    if isinstance(model, ConvMPT):
        details = model.predict_details(
            examples.inputs, witnesses=bool(witnesses), instance_scores=bool(instances or heatmaps)
        )
        predictions = bags = BagPredictions.of(model, details)
        scores, photos = details.instance_scores or [], photos_of(model, examples)
        places = evidence.find_places(examples, scores, are_photos=bool(photos)) if scores else []
        if witnesses:
            shares = details.witnesses or []
            files[witnesses] = to_csv(evidence.row_table(examples, bags.tasks, "share", shares))
        if instances:
            files[instances] = to_csv(evidence.instance_table(examples, bags.tasks, scores, places))
        if heatmaps:
            maps = evidence.draw_heat_maps(examples, bags, scores, places, photos)
    else:
        predictions = predict(model, examples.inputs, interval)
    table = to_csv(with_ids(examples, predictions.table(margins=margins)))
    if out is not None:
        files[out] = table
    with new_folder(heatmaps):
        write_results(
            chain(files.items(), zip(pictures, maps, strict=True)),
            table.decode(errors="surrogateescape") if out is None else None,
        )
