"""`ordinal-ext calibrate`."""

import math
import sys
from pathlib import Path

from ordinal_ext.cli.commands.models import load_model, positive_class, read_data_for
from ordinal_ext.cli.reports.output import check_outputs
from ordinal_ext.cli.tables.examples import Source
from ordinal_ext.data.messages import quote, quote_all
from ordinal_ext.training import CNNPOR, ConvMPT


def run(
    *,
    model_file: Path,
    device: str,
    source: Source,
    out: Path,
    decode: str | None,
    pos_label: str | None,
    **promise: float,
) -> None:
    """`promise` holds `fpr` and `confidence`, where they were given."""
    model = load_model(model_file, None, decode, None)
    if isinstance(model, ConvMPT) and "fpr" not in promise:
        raise ValueError(f"{model_file}: say what share of false alarms to allow, as in --fpr 0.05")
    if isinstance(model, ConvMPT):
        _confirm_positive_class(model, model_file, pos_label)
    elif options := [*promise, *["pos-label"] * (pos_label is not None)]:
        raise ValueError(f"{model_file}: grades raise no alarms; leave out --{options[0]}")
    examples = read_data_for(model, model_file, source, labelled=True, calibrating=True)
    check_outputs({"--out": out}, [model_file, source.path, *examples.files])

    saved_device = model.device
    model.set_params(device=device).calibrate(
        examples.inputs, examples.labels, groups=examples.groups, **promise
    )
    model.set_params(device=saved_device).save(out)
    outcome = _describe_alarm(model) if isinstance(model, ConvMPT) else _describe_grades(model)
    groups = f" in {len(set(examples.groups)):,} groups" if examples.groups else ""
    print(
        f"Calibrated on {len(examples):,} examples{groups}{outcome}. Saved {out}.", file=sys.stderr
    )


def _confirm_positive_class(model: ConvMPT, model_file: Path, name: str | None) -> None:
    """The promise is about the class that is ranked on top, so that must be the one meant."""
    if name is None and model.pos_label is not None:
        return
    positive, trained = positive_class(name, model.classes_.tolist()), model.positive_classes_
    if positive is not None and trained.tolist() != [positive]:
        raise ValueError(
            f"{model_file}: it was trained to detect {quote_all(trained)}; "
            f"for {quote(positive)}, train it again with --pos-label"
        )
    model.set_params(pos_label=positive)


def _describe_grades(model: CNNPOR) -> str:
    count = len(model.conformity_)
    most = math.floor(1000 * count / (count + 1)) / 1000
    return f": temperature {model.temperature_:.3g}, and intervals for a coverage up to {most:g}"


def _describe_alarm(model: ConvMPT) -> str:
    fpr, confidence = model.promise_
    promise = f": with confidence {confidence:g}, the false-alarm rate is at most {fpr:g}"
    lack = "" if hasattr(model, "predict_proba") else "; probabilities need bags of every class"
    return promise + lack
