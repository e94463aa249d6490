"""Each estimator setting as an option. Its declaration has the default, the check and the help."""

import re
from argparse import SUPPRESS, ArgumentTypeError, BooleanOptionalAction, _ActionsContainer
from collections.abc import Callable
from functools import partial
from typing import Any

from ordinal_ext.settings import Rule, cnnpor, convmpt, settings_of

SETTINGS = {"cnnpor": settings_of(cnnpor.Settings), "convmpt": settings_of(convmpt.Settings)}
_OWN_OPTIONS = ("order", "categorical", "device", "random_state")


def _size(text: str) -> tuple[int, int]:
    sides = re.split(r"[xX×,]", text)
    height, width = sides * 2 if len(sides) == 1 else sides
    return int(height), int(width)


def _weights(text: str) -> dict[str, float]:
    pairs = (item.rsplit("=", 1) for item in text.split(","))
    return {grade.strip(): float(weight) for grade, weight in pairs}


# For each kind of value: its parser, and what help and errors call it.
_KINDS: dict[type | None, tuple[Callable[[str], Any], str, str]] = {
    int: (int, "N", "a whole number"),
    float: (float, "X", "a number"),
    tuple: (_size, "HxW", "HxW"),
    dict: (_weights, "W", "GRADE=WEIGHT,..."),
    str: (str, "NAME", ""),
    None: (str, "", ""),
}


def add_settings(parser: _ActionsContainer, kind: str) -> None:
    """An option that is not given stays out of the namespace."""
    for name, setting in SETTINGS[kind].items():
        add = partial(parser.add_argument, "--" + name.replace("_", "-"), help=setting.help)
        if setting.rule.kind is bool:
            add(action=BooleanOptionalAction, default=SUPPRESS)
        elif name not in _OWN_OPTIONS:
            metavar = _KINDS[setting.rule.kind][1] or "|".join(_words(setting.rule))
            metavar = "DIR" if name == "checkpoint" else metavar
            add(type=partial(_parse, setting.rule), metavar=metavar, default=SUPPRESS)


def _words(rule: Rule) -> dict[str, str | None]:
    """The words that stand for special values. A name or a path is always taken as written."""
    words = {str(choice).lower(): choice for choice in rule.choices}
    return {"auto": None} if rule.kind is tuple else {} if rule.kind is str else words


def _parse(rule: Rule, text: str) -> Any:
    (parse, _, called), words = _KINDS[rule.kind], _words(rule)
    try:
        return words[text.lower()] if text.lower() in words else parse(text)
    except ValueError:
        raise ArgumentTypeError(f"expected {' or '.join([called, *words])}, not {text!r}") from None
