"""The commands' arguments and help."""

import argparse
import contextlib
import csv
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, cast

from ordinal_ext import build_info
from ordinal_ext.cli.settings import SETTINGS, add_settings

_KINDS = {
    "cnnpor": "ordered grades of table rows, photos or bags",
    "convmpt": "classes of bags, ranked so that the top of the list is right",
}
_EXAMPLES = {
    "train": {
        "cnnpor": [
            "train cnnpor wine.csv --label quality --out wine.safetensors",
            "train cnnpor leaves/ --order healthy,mild,severe --out leaves.safetensors",
        ],
        "convmpt": [
            "train convmpt poses.csv --label active --bag molecule --out musk.safetensors",
            "train convmpt leaves/ --pos-label diseased --out leaves.safetensors",
        ],
    },
    "cv": {
        "cnnpor": ["cv cnnpor wine.csv --label quality --folds 5 --predictions oof.csv"],
        "convmpt": ["cv convmpt frames.csv --label word --bag take --group speaker --json"],
    },
}
_DATA_HELP = "a table (CSV, Excel, Parquet, ARFF, LIBSVM), or a folder of images or feature files"
_MARGINS_HELP = "add how far each bag's score is above the point where the prediction turns"
_INTERVAL_HELP = "a run of grades that holds the true one with probability P"
_GROUP_HELP = "examples that belong together, such as a patient's; an --id that repeats is one"
_LISTS = ("--order", "--drop", "--keep", "--categorical", "--class-weight")


class _Parser(argparse.ArgumentParser):
    def __init__(self, *, examples: Sequence[str], **options: Any) -> None:
        super().__init__(
            epilog="example:\n" + "\n".join(f"  ordinal-ext {line}" for line in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            **options,
        )

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see '{self.prog} --help'")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Raises `ValueError` for bad arguments."""
    parser = _Parser(
        prog="ordinal-ext",
        description="Train, check and apply models of ordered grades (cnnpor) and bags (convmpt).",
        examples=[_EXAMPLES["train"]["cnnpor"][0], "predict wine.safetensors new.csv"],
    )
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {build_info()['version']}"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    for name, summary in (("train", "train a model and save it"), ("cv", "cross-validate")):
        examples = _EXAMPLES[name]
        command = _add(commands, name, summary, *examples["cnnpor"], *examples["convmpt"])
        kinds = command.add_subparsers(dest="kind", required=True)
        for kind, purpose in _KINDS.items():
            _add_fitting(_add(kinds, kind, purpose, *examples[kind]), name, kind)

    example = "predict musk.safetensors new.csv --out scores.csv --witnesses poses.csv"
    predict = _add(commands, "predict", "write a model's predictions as CSV", example)
    predict.add_argument("--out", type=Path, metavar="CSV", help="in place of standard output")
    predict.add_argument(
        "--witnesses", type=Path, metavar="CSV", help="write each row's share of its bag's score"
    )
    add = predict.add_argument
    add("--instances", type=Path, metavar="CSV", help="write each row's score as a bag of its own")
    add("--heatmaps", type=Path, metavar="DIR", help="draw those scores, as a PNG for each bag")
    add("--margins", action="store_true", help=_MARGINS_HELP)
    add("--interval", type=_share, metavar="P", help=f"add low and high: {_INTERVAL_HELP}")
    _add_applying(predict)

    example = "calibrate musk.safetensors held_out.csv --fpr 0.05 --out alarm.safetensors"
    calibrate = _add(commands, "calibrate", "calibrate a model on data that it never saw", example)
    add = partial(calibrate.add_argument, type=float, metavar="P", default=argparse.SUPPRESS)
    add("--out", type=Path, metavar="NEW", required=True, help="the model file to write")
    add("--fpr", help="convmpt: the highest share of negatives that may raise an alarm")
    add("--confidence", help="convmpt: the chance that the rate is kept (default: 0.95)")
    calibrate.add_argument(
        "--pos-label", metavar="NAME", help="convmpt: the class to detect, if training named none"
    )
    calibrate.add_argument("--group", metavar="COL", help=_GROUP_HELP)
    _add_applying(calibrate)

    example = "evaluate wine.safetensors test.csv --plot wine.png"
    evaluate = _add(commands, "evaluate", "measure a model on labelled data", example)
    evaluate.add_argument("--interval", type=_share, metavar="P", help=f"measure {_INTERVAL_HELP}")
    evaluate.add_argument("--group", metavar="COL", help=_GROUP_HELP)
    _add_reporting(evaluate)
    _add_applying(evaluate)

    _add(commands, "demo", "train both models on data that ships with scikit-learn", "demo")
    _add(commands, "doctor", "print the build, and check each back end", "doctor")
    return parser.parse_args(_normalise(argv))


def _add(commands: Any, name: str, summary: str, *examples: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary, examples=examples)
    return cast(argparse.ArgumentParser, parser)


def _add_fitting(parser: argparse.ArgumentParser, command: str, kind: str) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help=_DATA_HELP)
    if command == "train":
        add("--out", type=Path, metavar="MODEL", required=True, help="the model file to write")
        add("--valid", type=Path, metavar="DATA", help="keep the epoch that does best on this")
        add("--fold", metavar="COL", help="a column of folds, which is no feature")
    else:
        folds = parser.add_mutually_exclusive_group().add_argument
        folds("--folds", type=int, metavar="N", help="stratified folds (default: 5)")
        folds("--fold", metavar="COL", help="take the folds from this column")
        add("--predictions", type=Path, metavar="CSV", help="write the out-of-fold predictions")
        _add_reporting(parser)
        if kind == "convmpt":
            add("--margins", action="store_true", help=f"with --predictions, {_MARGINS_HELP}")
    add("--group", metavar="COL", help=_GROUP_HELP)
    if kind == "cnnpor":
        add(
            "--order", type=_grades, metavar="A,B,C", help="the grades, lowest first; words need it"
        )
        add("--weight", metavar="COL", help="each example's weight, at least 0")
    add(
        "--categorical",
        type=_names,
        action="extend",
        default=[],
        metavar="COLS",
        help="columns of categories, kept as written, even if they hold numbers",
    )
    add(
        "--seed",
        "--random-state",
        dest="random_state",
        type=_seed,
        default=0,
        metavar="N",
        help="default: 0",
    )
    _add_reading(parser)
    add_settings(parser.add_argument_group("model settings (the defaults adapt to the data)"), kind)


def _add_reporting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the result (or SVG, PDF)")


def _add_applying(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_file", type=Path, metavar="MODEL", help="a file that train wrote")
    parser.add_argument("data", type=Path, metavar="DATA", help=_DATA_HELP)
    decode = SETTINGS["cnnpor"]["decode"]
    parser.add_argument("--decode", type=str.lower, choices=decode.rule.choices, help=decode.help)
    _add_reading(parser)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    columns = parser.add_argument_group("columns, by name or by position from 1")
    columns.add_argument("--label", metavar="COL", help="each row's grade or class")
    columns.add_argument("--id", metavar="COL", help="no feature; printed with the predictions")
    add_list = partial(columns.add_argument, type=_names, action="extend", metavar="COLS")
    add_list("--drop", default=[], help="not features")
    add_list("--keep", default=[], help="features, though they would be left out or refused")
    either = columns.add_mutually_exclusive_group().add_argument
    either("--bag", metavar="COL", help="the id of each row's bag")
    either("--path", metavar="COL", help="each row's image or feature file")
    columns.add_argument(
        "--root", type=Path, metavar="DIR", help="where those files lie (default: beside the table)"
    )

    add = parser.add_argument_group("the table's format, where it is not recognised").add_argument
    add(
        "--sheet", metavar="NAME", help="a workbook's sheet (default: the one that has the columns)"
    )
    add("--encoding", metavar="NAME", help="such as cp1251 or shift_jis")
    add("--separator", type=_separator, metavar="CHAR", help="one character, or tab")
    add("--decimal", type=_decimal_mark, metavar="point|comma", help="the decimal mark")
    add("--header", type=_count, metavar="LINE", help="the line with the column names; 0 for none")


def _normalise(argv: Sequence[str]) -> list[str]:
    """Accept settings as Python spells them, and lists that start with a minus: --order -1,0,1."""
    words: list[str] = []
    for word in argv:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            words.append(flag.replace("_", "-") + equals + value)
        elif words and words[-1] in _LISTS:
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _names(text: str) -> list[str]:
    """A list split at commas, in which a name that holds one is put in double quotes."""
    names = [name.strip() for row in csv.reader(text.splitlines()) for name in row]
    if not names or not all(names):
        raise argparse.ArgumentTypeError(f"expected names between commas, not {text!r}")
    return names


def _grades(text: str) -> list[str]:
    names = _names(text)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise argparse.ArgumentTypeError(f"{repeated[0]!r} is listed twice; list each grade once")
    return names


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0, not {text!r}")
    return int(text)


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number between 0 and 1, like 0.9, not {text!r}")


def _seed(text: str) -> int:
    if _count(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected a number below 2**32, not {text}")
    return int(text)


def _separator(text: str) -> str:
    separator = "\t" if text in ("tab", "\\t") else text
    if len(separator) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one character or tab, not {text!r}")
    return separator


def _decimal_mark(text: str) -> str:
    mark = {"point": ".", "comma": ","}.get(text, text)
    if mark not in (".", ","):
        raise argparse.ArgumentTypeError(f"expected point or comma, not {text!r}")
    return mark
