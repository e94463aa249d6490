"""Choosing settings without the test rows, in the same way for every method."""

from collections.abc import Callable, Sequence
from typing import Any

from experiments.datasets import Examples

Settings = dict[str, Any]


def describe(change: Settings) -> str:
    return ", ".join(f"{setting}={value!r}" for setting, value in change.items()) or "defaults"


def choose(
    fit: Callable[..., Any],
    candidates: Sequence[Settings],
    merit: Callable[[Any, Examples], float],
    train: Examples,
) -> tuple[Settings, list[float]]:
    """The candidate that does best on a held-out fifth of `train`, and every candidate's merit.

    `fit` takes examples and a candidate's settings. The earliest candidate wins a tie.
    """
    if len(candidates) == 1:
        return candidates[0], []
    inner, held_out = train.split(5)
    merits = [merit(fit(inner, **settings), held_out) for settings in candidates]
    return candidates[merits.index(max(merits))], merits
