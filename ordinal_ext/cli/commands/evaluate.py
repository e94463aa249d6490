"""`ordinal-ext evaluate`."""

from pathlib import Path

from ordinal_ext.cli.commands.models import load_model, photos_of, read_data_for
from ordinal_ext.cli.reports.measures import measure
from ordinal_ext.cli.reports.output import check_outputs, write_results
from ordinal_ext.cli.reports.predictions import predict
from ordinal_ext.cli.reports.text import render
from ordinal_ext.cli.tables.examples import Source
from ordinal_ext.data.messages import quote, warn
from ordinal_ext.training import ConvMPT

_FLATTERED = (
    "about {:.0%} of these examples, or of their groups, were seen in training, "
    "so the figures flatter the model"
)


def run(
    *,
    model_file: Path,
    device: str,
    source: Source,
    decode: str | None,
    interval: float | None,
    json: bool,
    plot: Path | None,
) -> None:
    model = load_model(model_file, device, decode, interval)
    examples = read_data_for(model, model_file, source, labelled=True)
    # A promised rate of false alarms can be checked on negatives alone.
    if (
        isinstance(model, ConvMPT)
        and not hasattr(model, "cutoff_")
        and len(set(examples.labels)) < 2
    ):
        raise ValueError(
            f"{source.path}: only one class, {quote(examples.labels[0])}; "
            "Pos@Top needs bags of two or more"
        )
    check_outputs({"--plot": plot}, [model_file, source.path, *examples.files])

    predictions = predict(model, examples.inputs, interval)
    predictions = predictions.labelled(examples.labels, examples.groups)
    seen = model.seen_in_training(examples.inputs, examples.groups)
    report = render(measure(predictions) | {"seen_in_training": seen}, predictions, as_json=json)
    if seen and json:
        warn(source.path, _FLATTERED.format(seen))
    elif seen:
        report = f"{source.path}: {_FLATTERED.format(seen)}.\n\n{report}"
    files = {}
    if plot is not None:
        from ordinal_ext.cli.reports.plots import draw  # matplotlib is slow to import

        files[plot] = draw(predictions, plot.suffix, photos_of(model, examples))
    write_results(files.items(), report)
