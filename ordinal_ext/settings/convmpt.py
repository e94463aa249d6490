"""ConvMPT's settings."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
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
    instance,
    integer,
    one_of,
    setting,
)

ACTIVATION = one_of("relu", "tanh", "sigmoid", None)
POOL_TOP = integer(1, 64)


@dataclass(kw_only=True, eq=False, repr=False)
class Settings(CommonSettings):
    pos_label: Any = setting(
        None,
        instance("a label", str, Real, np.bool_) | NONE,
        "of two classes, the one to rank on top; by default the one that sorts last",
    )
    filters: int = setting(128, integer(1, 1 << 20), "number of filters")
    window: int = setting(1, integer(1, 1 << 16), "consecutive rows that a filter sees")
    activation: Literal["relu", "tanh", "sigmoid"] | None = setting(
        "relu", ACTIVATION, "the filters' activation"
    )
    pool_top: int | Auto = setting(
        "auto", AUTO | POOL_TOP, "highest responses that a filter averages; 1 is the max"
    )
    solver: Literal["dual", "minibatch"] = setting(
        "dual", one_of("dual", "minibatch"), "minibatch suits huge sets and noisy labels"
    )
    C1: float | Auto = setting("auto", AUTO | POSITIVE, "weight of each positive's hinge")
    C2: float = setting(0.5, NOT_NEGATIVE, "weight of the filters' squared norm")
    top_k: int = setting(1, integer(1), "top negatives that are averaged (minibatch)")
    max_iter: int | Auto = setting("auto", AUTO | integer(1), "rounds (dual) or epochs (minibatch)")
    tol: float = setting(1e-3, POSITIVE, "relative duality gap of each QP")
    batch_size: int = setting(256, integer(1), "random bags in a minibatch")
    backbone: str | nn.Module = setting("auto", BACKBONE, "for photos: auto or a timm model")
    stage: int | None = setting(
        None, integer(0, 1024) | NONE, "the backbone's stage, from 0, whose map is a photo's bag"
    )
    image_size: tuple[int, int] | None = setting(None, IMAGE_SIZE, "pixels that the backbone sees")
    pretrained: bool = setting(True, FLAG, "use the backbone's published weights")
    num_workers: int = setting(0, integer(0, 1024), "processes that decode photos", stored=False)
