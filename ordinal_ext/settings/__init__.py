"""A setting is declared once, as a field. Its check, help, option and stored form follow.

Internal. It stands beside `training` because `--help` must work without the `[train]` extra.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch

T = TypeVar("T")
Auto = Literal["auto"]


class Rule(NamedTuple):
    """What a setting may be: a description, a test, and a plain type beside special values."""

    description: str
    allows: Callable[[Any], bool]
    kind: type | None = None
    choices: tuple[str | None, ...] = ()

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description} or {other.description}",
            lambda x: self.allows(x) or other.allows(x),
            self.kind or other.kind,
            self.choices + other.choices,
        )

    def check(self, name: str, value: Any) -> None:
        if not self.allows(value):
            shown = " ".join(repr(value).split())[:80]
            raise ValueError(f"{name} must be {self.description}, not {shown}")


def one_of(*choices: str | None) -> Rule:
    description = " or ".join(map(repr, choices))
    return Rule(description, lambda x: isinstance(x, str | None) and x in choices, choices=choices)


def integer(least: int, most: int = 10**9) -> Rule:
    return Rule(
        f"an integer from {least} to {most:,}",
        lambda x: _is_number(x) and isinstance(x, Integral) and least <= int(x) <= most,
        int,
    )


def instance(description: str, *types: type) -> Rule:
    return Rule(description, lambda x: isinstance(x, types), types[0])


def _is_number(x: Any) -> bool:
    return not isinstance(x, bool) and isinstance(x, Real) and -math.inf < float(x) < math.inf


AUTO = one_of("auto")
NONE = one_of(None)
FLAG = instance("True or False", bool, np.bool_)
POSITIVE = Rule("a number above 0", lambda x: _is_number(x) and x > 0, float)
NOT_NEGATIVE = Rule("a number of at least 0", lambda x: _is_number(x) and x >= 0, float)
MAX_IMAGE_SIDE = 8192
_SIDE = integer(1, MAX_IMAGE_SIDE)
_COLUMNS = Rule(
    "a list of columns' names",
    lambda x: isinstance(x, list | tuple) and all(isinstance(n, str | Integral) for n in x),
    list,
)
BACKBONE = instance("a name or an nn.Module", str, torch.nn.Module)
IMAGE_SIZE = NONE | Rule(
    f"(height, width), each from 1 to {MAX_IMAGE_SIDE}",
    lambda x: isinstance(x, tuple | list) and len(x) == 2 and all(map(_SIDE.allows, x)),
    tuple,
)


class Setting(NamedTuple):
    default: Any
    rule: Rule
    help: str
    stored: bool  # false for the circumstances of a run, which have no bearing on the model


def setting(default: Any, rule: Rule, help: str, *, stored: bool = True) -> Any:
    return field(default=default, metadata={"setting": Setting(default, rule, help, stored)})


@dataclass(kw_only=True, eq=False, repr=False)
class CommonSettings:
    lr: float | Auto = setting("auto", AUTO | POSITIVE, "peak learning rate")
    patience: int | None = setting(
        None, integer(1) | NONE, "stop after N epochs with no gain on validation_data, or --valid"
    )
    categorical: Sequence[str | int] | None = setting(
        None,
        _COLUMNS | NONE,
        "a data frame's columns that are categories, even if they hold numbers",
    )
    features_key: str | None = setting(
        None, instance("a name", str) | NONE, "the array to read, in a feature file of several"
    )
    checkpoint: str | os.PathLike[str] | None = setting(
        None,
        instance("a folder's path", str, os.PathLike) | NONE,
        "a folder in which each epoch is saved, and from which the same run resumes",
        stored=False,
    )
    device: str | torch.device = setting(
        "auto", instance("a device", str, torch.device), "auto, cpu, cuda or cuda:N", stored=False
    )
    random_state: int | np.random.RandomState | None = setting(
        None,
        integer(0, 2**32 - 1) | instance("a RandomState", np.random.RandomState) | NONE,
        "the seed",
    )
    verbose: bool = setting(False, FLAG | integer(0), "show progress on a terminal", stored=False)


def settings_of(estimator: type[CommonSettings]) -> dict[str, Setting]:
    """The estimator's own settings, then the common ones."""
    ordered = sorted(fields(estimator), key=lambda each: each.name in vars(CommonSettings))
    return {each.name: each.metadata["setting"] for each in ordered}


def check_settings(settings: CommonSettings) -> None:
    for name, declared in settings_of(type(settings)).items():
        declared.rule.check(name, getattr(settings, name))


def unless_auto(value: Any, automatic: T) -> T:
    """The setting as a plain Python number, or `automatic` in place of "auto"."""
    return automatic if value == "auto" else type(automatic)(value)  # type: ignore[call-arg]


def settings_to_json(settings: CommonSettings) -> dict[str, Any]:
    declared = sorted(settings_of(type(settings)).items())
    return {name: _to_json(getattr(settings, name)) for name, each in declared if each.stored}


def settings_from_json(estimator: type[CommonSettings], stored: dict[str, Any]) -> dict[str, Any]:
    declared, settings = settings_of(estimator), {}
    for name, value in stored.items():
        if name not in declared or not declared[name].stored:
            raise ValueError(f"its setting {name!r} is unknown: it may need a newer ordinal-ext")
        kind = declared[name].rule.kind
        settings[name] = kind(value) if kind and isinstance(value, list) else value
    return settings


def _to_json(value: Any) -> Any:
    """A dict becomes pairs, since its keys may be numbers."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, torch.nn.Module | torch.Tensor | np.random.RandomState):
        return None
    if not isinstance(value, Iterable):  # such as the intervals of `pandas.cut`, in `order`
        return str(value)
    return [_to_json(item) for item in (value.items() if isinstance(value, Mapping) else value)]
