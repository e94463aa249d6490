"""CNNPOR's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from torch import nn

from ordinal_ext.settings import (
    AUTO,
    BACKBONE,
    FLAG,
    IMAGE_SIZE,
    NONE,
    NOT_NEGATIVE,
    POSITIVE,
    Auto,
    CommonSettings,
    Rule,
    integer,
    one_of,
    setting,
)

_GRADES = Rule(
    "a list of grades",
    lambda x: hasattr(x, "__len__") and not isinstance(x, str | Mapping | set | frozenset),
    list,
)
_WEIGHTS = Rule(
    "a dict of weights of at least 0",
    lambda x: isinstance(x, Mapping) and all(map(NOT_NEGATIVE.allows, x.values())),
    dict,
)
COVERAGE = Rule("a number between 0 and 1", lambda x: POSITIVE.allows(x) and x < 1, float)


@dataclass(kw_only=True, eq=False, repr=False)
class Settings(CommonSettings):
    backbone: str | nn.Module = setting("auto", BACKBONE, "auto, mlp, lenet or a timm model")
    order: Sequence[Any] | None = setting(None, NONE | _GRADES, "the grades, lowest first")
    recipe: Literal["auto", "calibrated", "plain"] = setting(
        "auto",
        one_of("auto", "calibrated", "plain"),
        "plain is one network and a softmax, with no rows held out",
    )
    epochs: int | Auto = setting("auto", AUTO | integer(1), "passes over the data")
    C: float = setting(1.0, NOT_NEGATIVE, "weight of the hinge beside cross-entropy")
    margin: float = setting(1.0, NOT_NEGATIVE, "margin of the hinge")
    pairs: Literal["all", "aligned"] = setting(
        "all", one_of("all", "aligned"), "which rows of adjacent grades are paired"
    )
    reduction: Literal["mean", "sum"] = setting(
        "mean", one_of("mean", "sum"), "how a batch's losses are combined"
    )
    paired: bool = setting(False, FLAG, "keep the two losses' rows apart, as the paper does")
    batch_size: int | Auto = setting("auto", AUTO | integer(1), "random rows in a batch")
    per_rank: int | Auto = setting("auto", AUTO | integer(0), "more rows of each grade in a batch")
    weight_decay: float | Auto = setting("auto", AUTO | NOT_NEGATIVE, "AdamW's weight decay")
    decode: Literal["argmax", "median", "kappa"] = setting(
        "argmax",
        one_of("argmax", "median", "kappa"),
        "aim at accuracy, at the mean absolute error, or at quadratic kappa",
    )
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = setting(
        None, one_of(None, "balanced") | _WEIGHTS, "balanced, or a weight for each grade"
    )
    filters: int = setting(128, integer(1, 1 << 20), "number of filters, for bags and patches")
    window: int = setting(1, integer(1, 1 << 16), "consecutive rows that a filter sees")
    pool_top: int | Auto = setting(
        "auto", AUTO | integer(1, 64), "a filter's highest responses that are averaged"
    )
    image_size: tuple[int, int] | None = setting(None, IMAGE_SIZE, "pixels that the network sees")
    pretrained: bool = setting(True, FLAG, "start from the backbone's published weights")
    freeze_backbone: bool = setting(False, FLAG, "train only the heads, for small machines")
    augment: bool = setting(True, FLAG, "mirror and shift photos at random in training")
    num_workers: int = setting(0, integer(0, 1024), "processes that decode photos", stored=False)
    amp: bool = setting(False, FLAG, "train under bfloat16 autocast")
