"""Checks that new inputs are on the scale of those that a model was trained on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ordinal_ext.data.arrays import spaced
from ordinal_ext.data.messages import list_some, warn

Floats = NDArray[np.float64]
Ranges = list[list[float]]  # each feature's lowest value, and its highest
PixelRange = list[float]  # the lowest pixel, the highest, and the least span of a credible image

_MAX_COLUMNS = 100_000  # A wider table's ranges would swell its model's header.
_FAR = 3  # times the range's own width
_ENOUGH_ROWS = 10  # to tell another unit from an outlier


def find_ranges(values: NDArray[Any]) -> Ranges | None:
    return _ends(values).tolist() if values.shape[1] <= _MAX_COLUMNS else None


def check_ranges(
    values: NDArray[Any], ranges: Ranges, name: str, title: Callable[[int], str]
) -> None:
    """Refuses a feature that is far outside its range in most rows, and points out single rows.

    A constant feature is left out, since the model ignores it.
    """
    (low, high), (least, most) = np.array(ranges), _ends(values)
    width = high - low
    # Tails run away from zero, and a unit that is too large cannot take a value beyond it.
    floor, ceiling = (
        low - width * np.where(low > 0, 1, _FAR),
        high + width * np.where(high < 0, 1, _FAR),
    )
    far = []
    for c in np.flatnonzero(((least < floor) | (most > ceiling)) & (width > 0)).tolist():
        training = f"(training had {low[c]:g} to {high[c]:g})"
        outside = np.count_nonzero((values[:, c] < floor[c]) | (values[:, c] > ceiling[c]))
        if 2 * outside > len(values) >= _ENOUGH_ROWS:
            raise ValueError(
                f"{name}: {title(c)} is far outside the training range, with {least[c]:g} to "
                f"{most[c]:g} {training}; bring it to the same units, or train on such rows"
            )
        far.append(f"{title(c)} has {(most if most[c] > ceiling[c] else least)[c]:g} {training}")
    if far:
        warn("far outside the training range", f"{list_some(far, 3)}; check those values")


def check_validation_scale(training: NDArray[Any], validation: NDArray[Any]) -> None:
    """Both are `[examples, rows, features]`. A `Pipeline` scales X, but not `validation_data`.

    A difference counts if it is large, and also well beyond what samples of X itself show.
    """
    columns = spaced(training.shape[2], 256)
    whole = training[..., columns]
    training = whole[spaced(len(whole), 2048)].astype(float)
    validation = validation[spaced(len(validation), 64), :, columns].astype(float)
    if not (varies := (deviation := training.std((0, 1))) > 0).any():
        return
    training, validation = training[..., varies], validation[..., varies]
    centre, spread = _centre_and_spread(training)

    def differences(sample: Floats) -> tuple[Floats, Floats]:
        its_centre, its_spread = _centre_and_spread(sample)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.abs(its_centre - centre) / deviation[varies], np.log(its_spread / spread)

    draws = np.random.RandomState(0).randint(len(training), size=(32, len(validation)))
    by_chance = np.abs([differences(training[draw]) for draw in draws]).max(0)
    shift, stretch = differences(validation)
    shift = np.where(shift > 2 * by_chance[0], shift, 0)
    stretch = np.where(np.isfinite(stretch) & (np.abs(stretch) > 1.5 * by_chance[1]), stretch, 0)
    most_shift, most_stretch = (1, 1.5) if _was_scaled(whole[..., varies]) else (2, 2.5)
    unlike = (shift > most_shift) | (np.abs(stretch) > np.log(most_stretch))
    extreme = ((shift > 5) | (stretch > np.log(10))) & (len(validation) >= _ENOUGH_ROWS)
    if extreme.any() or 2 * unlike.sum() > len(unlike):
        raise ValueError(
            "the validation data differs in scale from the training data; give both in the same "
            "units. A Pipeline does not transform validation_data, so leave out its scaler"
        )


def image_ends(images: NDArray[Any]) -> Floats:
    """`[N, 4]`: each image's lowest pixel, the same without outliers, and likewise its highest."""
    ends = []
    for image in images:
        sample = np.sort(image.flat[:: 1 + 2 * (image.size // 8192)])
        outliers = len(sample) // 200
        ends.append([image.min(), sample[outliers], sample[-1 - outliers], image.max()])
    return np.array(ends, dtype=np.float64)


def find_pixel_range(ends: Floats) -> PixelRange:
    spans = ends[:, 2] - ends[:, 1]
    least = max(spans[spans > 0].min() / 3, np.median(spans) / 100) if spans.any() else 0
    return [float(ends[:, 0].min()), float(ends[:, 3].max()), float(least)]


def check_pixel_range(
    ends: Floats, trained: PixelRange, name: str, names: Sequence[Any] | None = None
) -> None:
    """Refuses images that all reach far beyond training's pixels, or all span far less."""
    low, high, least_span = trained
    spans, width = ends[:, 3] - ends[:, 0], high - low or np.inf
    far = (ends[:, 1] < low - width) | (ends[:, 2] > high + width)
    telling = far | (spans > 0)  # A blank image fits any scale.
    if telling.any() and (far | (spans < least_span))[telling].all():
        refuse_scale(name, ends[:, 0].min(), ends[:, 3].max(), trained)
    if far.any():
        shown = [str(names[i]) if names else f"image {i}" for i in np.flatnonzero(far).tolist()]
        advice = f"training had pixels from {low:g} to {high:g}; check those images"
        warn("far outside the training range", f"{list_some(shown, 3)}: {advice}")


def refuse_scale(name: str, low: float, high: float, trained: PixelRange) -> None:
    raise ValueError(
        f"the pixels of {name} run from {low:g} to {high:g}, but training's ran from "
        f"{trained[0]:g} to {trained[1]:g}; give images of the same bit depth and scale"
    )


def _ends(values: NDArray[Any]) -> Floats:
    return np.array([values.min(0), values.max(0)], dtype=np.float64)


def _centre_and_spread(sample: Floats) -> tuple[Floats, Floats]:
    deciles = np.quantile(sample, np.linspace(0.1, 0.9, 9), axis=(0, 1))
    return deciles.mean(0), deciles[-1] - deciles[0]


def _was_scaled(values: NDArray[Any]) -> bool:
    """Whether every feature is as `StandardScaler`, `MinMaxScaler` or `RobustScaler` leaves it."""
    sample = values[:, 0, :8].astype(float)
    centres = sample.mean(0), sample.min(0), np.median(sample, 0)
    sizes = sample.std(0), sample.max(0), np.subtract(*np.quantile(sample, [0.75, 0.25], axis=0))
    return any(
        np.allclose(centre, 0, atol=1e-5) and np.allclose(size, 1)
        for centre, size in zip(centres, sizes, strict=True)
    )
