"""`ordinal-ext calibrate`."""

import math
import sys
from pathlib import Path

from ordinal_ext.cli.models import load_model, read_data_for
from ordinal_ext.cli.output import check_outputs
from ordinal_ext.data.examples import Source
from ordinal_ext.training import CNNPOR, ConvMPT


def run(
    *,
    model_file: Path,
    device: str,
    source: Source,
    out: Path,
    decode: str | None,
    **promise: float,
) -> None:
    """`promise` holds `fpr` and `confidence`, where they were given."""
    model = load_model(model_file, None, decode, None)
    if isinstance(model, ConvMPT) and "fpr" not in promise:
        raise ValueError(f"{model_file}: say what share of false alarms to allow, as in --fpr 0.05")
    if promise and not isinstance(model, ConvMPT):
        raise ValueError(f"{model_file}: grades raise no alarms; leave out --{next(iter(promise))}")
    examples = read_data_for(model, model_file, source, labelled=True)
    check_outputs({"--out": out}, [model_file, source.path, *examples.files])

    saved_device = model.device
    model.set_params(device=device).calibrate(examples.inputs, examples.labels, **promise)
    model.set_params(device=saved_device).save(out)
    outcome = _describe_alarm(model) if isinstance(model, ConvMPT) else _describe_grades(model)
    print(f"Calibrated on {len(examples):,} examples{outcome}. Saved {out}.", file=sys.stderr)


def _describe_grades(model: CNNPOR) -> str:
    count = len(model.conformity_)
    most = math.floor(1000 * count / (count + 1)) / 1000
    return f": temperature {model.temperature_:.3g}, and intervals for a coverage up to {most:g}"


def _describe_alarm(model: ConvMPT) -> str:
    fpr, confidence = model.promise_
    promise = f": with confidence {confidence:g}, the false-alarm rate is at most {fpr:g}"
    lack = "" if hasattr(model, "predict_proba") else "; probabilities need bags of every class"
    return promise + lack
