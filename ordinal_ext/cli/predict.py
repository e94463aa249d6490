"""`ordinal-ext predict`."""

from pathlib import Path

from ordinal_ext.cli.models import read_data_for
from ordinal_ext.cli.output import check_outputs, to_csv, write_files
from ordinal_ext.cli.predictions import id_columns, predict, witness_columns
from ordinal_ext.data.examples import Source
from ordinal_ext.training import ConvMPT, load


def run(
    *, model_file: Path, device: str, source: Source, out: Path | None, witnesses: Path | None
) -> None:
    model = load(model_file, device=device)
    if witnesses is not None and not isinstance(model, ConvMPT):
        raise ValueError(f"{model_file}: only a model of bags has witnesses; leave them out")
    examples = read_data_for(model, model_file, source, labelled=False)
    outputs = {"--out": out, "--witnesses": witnesses}
    check_outputs(outputs, [model_file, source.path, *examples.files])

    table = to_csv(id_columns(examples) | predict(model, examples).columns())
    files = {} if out is None else {out: table}
    if witnesses is not None and isinstance(model, ConvMPT):
        files[witnesses] = to_csv(witness_columns(model, examples))
    write_files(files)
    if out is None:
        # Unbuffered output can be cut short with no error; print's last write would then fail.
        print(table.decode(errors="surrogateescape").removesuffix("\n"))
