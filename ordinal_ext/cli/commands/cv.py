"""`ordinal-ext cv`."""

import sys
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from tqdm import tqdm

from ordinal_ext.cli.commands.models import Plan, photos_of
from ordinal_ext.cli.processes import process_group, process_rank
from ordinal_ext.cli.reports.measures import measure_folds
from ordinal_ext.cli.reports.output import check_outputs, to_csv, write_results
from ordinal_ext.cli.reports.predictions import join, predict, with_ids
from ordinal_ext.cli.reports.text import render
from ordinal_ext.cli.tables.examples import Examples, Source, check_cells, read_for_training
from ordinal_ext.data.cells import any_number
from ordinal_ext.data.labels import numeric_order
from ordinal_ext.data.messages import FrameWarning, quote

_DEFAULT_FOLDS = 5

Folds = dict[str, NDArray[np.intp]]  # the held-out examples, by the fold's name


def run(
    *,
    source: Source,
    plan: Plan,
    folds: int | None,
    predictions: Path | None,
    json: bool,
    plot: Path | None,
    margins: bool = False,
) -> None:
    if "patience" in plan.settings:
        raise ValueError("--patience needs validation data, and cv holds none out; leave it out")
    if margins and predictions is None:
        raise ValueError("--margins adds columns to the predictions; pass --predictions CSV")
    examples = read_for_training(source, plan.order)
    check_cells(examples)
    if source.request.fold:
        parts = _given_folds(examples, source.path)
    else:
        count = _DEFAULT_FOLDS if folds is None else folds
        parts = _split(examples, source.path, count, plan.settings["random_state"])
    _check_classes(examples, parts, source.path, plan.kind)
    is_first = process_rank() == 0
    if is_first:
        check_outputs(
            {"--predictions": predictions, "--plot": plot}, [source.path, *examples.files]
        )

    answers = {}
    shown = is_first and plan.settings["verbose"] and sys.stderr.isatty()
    with process_group(plan.settings["device"]), warnings.catch_warnings():
        warnings.simplefilter("ignore", FrameWarning)  # They were given for the whole table.
        for number, name in enumerate(tqdm(parts, "folds", leave=False, disable=not shown), 1):
            model = plan.new_model(examples)
            if model.checkpoint is not None:
                model.checkpoint = Path(model.checkpoint, f"fold-{number}")
            training = examples.take(np.delete(np.arange(len(examples)), parts[name]))
            model.fit(training.inputs, training.labels, **training.fit_options)
            if is_first:
                answers[name] = predict(model, examples.take(parts[name]).inputs)
    if not is_first:
        return
    joined, files = join(answers, list(parts.values())), {}
    joined = joined.labelled(examples.labels, examples.groups)
    if predictions is not None:
        files[predictions] = to_csv(with_ids(examples, joined.table(margins=margins)))
    if plot is not None:
        from ordinal_ext.cli.reports.plots import draw  # matplotlib is slow to import

        files[plot] = draw(joined, plot.suffix, photos_of(model, examples))
    write_results(files.items(), render(measure_folds(joined, parts), joined, as_json=json))


def _split(examples: Examples, data: Path, count: int, seed: int) -> Folds:
    groups = examples.groups
    classes, codes, sizes = np.unique(examples.labels, return_inverse=True, return_counts=True)
    most = sizes.max() if groups is None else min(sizes.max(), len(set(groups)))
    if not 2 <= count <= most:
        raise ValueError(
            f"{data}: cannot make {count} folds; --folds must be at least 2, and this "
            f"data allows at most {most}"
        )
    if sizes.min() < count:
        message = f"{quote(classes[sizes.argmin()])} has fewer examples than there are folds"
        warnings.warn(f"{data}: {message}", stacklevel=2)
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = kind(count, shuffle=True, random_state=seed).split(codes, codes, groups)
        return {str(number): rows for number, (_, rows) in enumerate(splits, 1)}


def _given_folds(examples: Examples, data: Path) -> Folds:
    names = examples.ids["fold"]
    if len(set(names)) < 2:
        raise ValueError(f"{data}: the --fold column has one value only; it needs two or more")
    homes: dict[str, str] = {}
    for group, name in zip(examples.groups or (), names, strict=False):
        if homes.setdefault(group, name) != name:
            raise ValueError(
                f"{data}: group {quote(group)} is in folds {quote(homes[group])} and "
                f"{quote(name)}; keep it in one, or use --folds"
            )
    column = np.array(names)
    ordered = numeric_order(list(set(names)), any_number) or sorted(set(names))
    return {name: np.flatnonzero(column == name) for name in ordered}


def _check_classes(examples: Examples, folds: Folds, data: Path, kind: str) -> None:
    """Fail now, not after hours of training the folds before a bad one."""
    for name, rows in folds.items():
        fold = f"{data}: fold {name}"
        if len(rows) == 0:
            raise ValueError(f"{fold} is empty, as the groups are few or uneven; use fewer folds")
        left = set(np.delete(examples.labels, rows).tolist())
        absent = [label for label in np.unique(examples.labels).tolist() if label not in left]
        # A grade that is never seen is merely never predicted; a class of bags needs its own task.
        if len(left) < 2 or (absent and kind == "convmpt"):
            raise ValueError(
                f"{fold} holds every example of {quote(absent[0])}, which leaves none to train on; "
                "add examples, or spread them over the folds"
            )
        if kind == "convmpt" and len(np.unique(examples.labels[rows])) < 2:
            warnings.warn(f"{fold} has one class, so it has no Pos@Top or AUC", stacklevel=2)
