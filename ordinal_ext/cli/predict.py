"""`ordinal-ext predict`."""

from pathlib import Path

from ordinal_ext.cli import evidence
from ordinal_ext.cli.models import load_model, read_data_for
from ordinal_ext.cli.output import check_folder, check_outputs, to_csv, write_files
from ordinal_ext.cli.predictions import judge, predict, with_ids
from ordinal_ext.data.examples import Source
from ordinal_ext.training import ConvMPT
from ordinal_ext.training.convmpt.estimator import as_bags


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

    files = {}
    if isinstance(model, ConvMPT):
        bags = as_bags(model, examples.inputs)
        answers = judge(model, bags)
        columns = answers.columns() | (answers.margin_columns() if margins else {})
        scores = model.instance_scores(bags) if instances or heatmaps else []
        if witnesses:
            shares = model.witnesses(bags)
            files[witnesses] = to_csv(evidence.row_columns(model, examples, "share", shares))
        if instances:
            files[instances] = to_csv(evidence.instance_columns(model, examples, scores))
        if heatmaps:
            evidence.write_heat_maps(pictures, model, examples, answers, scores)
    else:
        columns = predict(model, examples, interval).columns()
    table = to_csv(with_ids(examples, columns))
    write_files(files if out is None else files | {out: table})
    if out is None:
        # Unbuffered output can be cut short with no error; print's last write would then fail.
        print(table.decode(errors="surrogateescape").removesuffix("\n"))
