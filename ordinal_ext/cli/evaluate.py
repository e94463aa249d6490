"""`ordinal-ext evaluate`."""

from pathlib import Path

from ordinal_ext.cli.models import load_model, photos_of, read_data_for
from ordinal_ext.cli.output import check_outputs, write_files
from ordinal_ext.cli.predictions import predict
from ordinal_ext.cli.report import measure, render
from ordinal_ext.data.examples import Source
from ordinal_ext.data.messages import quote
from ordinal_ext.training import ConvMPT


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

    predictions = predict(model, examples, interval)
    report = measure(examples.labels, predictions)
    if plot is not None:
        from ordinal_ext.cli.plots import draw  # matplotlib is slow to import

        write_files(
            {plot: draw(examples.labels, predictions, plot.suffix, photos_of(model, examples))}
        )
    print(render(report, examples.labels, predictions, as_json=json))
