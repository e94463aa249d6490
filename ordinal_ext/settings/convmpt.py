"""ConvMPT's settings."""

from dataclasses import dataclass
from typing import Literal

from ordinal_ext.settings import (
    AUTO,
    NOT_NEGATIVE,
    POSITIVE,
    Auto,
    CommonSettings,
    integer,
    one_of,
    setting,
)

ACTIVATION = one_of("relu", "tanh", "sigmoid", None)


@dataclass(kw_only=True, eq=False, repr=False)
class Settings(CommonSettings):
    filters: int = setting(128, integer(1, 1 << 20), "number of filters")
    window: int = setting(1, integer(1, 1 << 16), "consecutive rows that a filter sees")
    activation: Literal["relu", "tanh", "sigmoid"] | None = setting(
        "relu", ACTIVATION, "the filters' activation"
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
