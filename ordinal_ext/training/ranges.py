"""Warnings about rows that are unlike those a model was trained on."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ordinal_ext.data.messages import list_some, warn

MAX_COLUMNS = 100_000  # A wider table's ranges would swell its model's header.

Ranges = list[list[float]]  # each feature's lowest value, and its highest

_FAR = 3  # times the range's own width
_SAMPLE_VALUES = 1 << 22


def find_ranges(values: NDArray[Any]) -> Ranges | None:
    return _ends(values).tolist() if len(values) and values.shape[1] <= MAX_COLUMNS else None


def warn_if_outside(
    values: NDArray[Any], ranges: Ranges | None, title: Callable[[int], str]
) -> None:
    """A constant feature is left out, since the model ignores it."""
    if ranges is None or not len(values):
        return
    (low, high), (least, most) = np.array(ranges), _ends(values)
    width = high - low
    # Tails run away from zero, and a unit that is too large cannot take a value beyond it.
    is_low = least < low - width * np.where(low > 0, 1, _FAR)
    is_high = most > high + width * np.where(high < 0, 1, _FAR)
    far = [
        f"{title(c)} has {(most if is_high[c] else least)[c]:g} "
        f"(training had {low[c]:g} to {high[c]:g})"
        for c in np.flatnonzero((is_low | is_high) & (width > 0)).tolist()
    ]
    if far:
        advice = "check the units, since predictions there are guesses"
        warn("far outside the training range", f"{list_some(far, 3)}; {advice}")


def warn_if_scales_differ(training: NDArray[Any], validation: NDArray[Any]) -> None:
    """A `Pipeline` scales X, and hands `validation_data` on as it is."""
    samples = [
        rows[:: 1 + rows.size // _SAMPLE_VALUES].astype(float) for rows in (training, validation)
    ]
    spread, other = (rows.std(0) for rows in samples)
    shift = np.abs(np.median(samples[1], 0) - samples[0].mean(0))
    varies = (spread > 0) & (other > 0) & (len(validation) >= 10)
    unlike = varies & ((other > 2.5 * spread) | (spread > 2.5 * other))
    if ((shift > 5 * spread) & (spread > 0)).any() or 2 * unlike.sum() > varies.sum():
        warn(
            "validation_data",
            "it differs in scale from X, so the wrong epoch may be kept. A Pipeline does not "
            "transform validation_data: transform it first, or leave out the scaler",
        )


def _ends(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.array([values.min(0), values.max(0)], dtype=np.float64)
