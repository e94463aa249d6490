"""Images of science: more than 8 bits, signs and floats, which Pillow would cut or refuse."""

import math
import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

MAX_PIXELS = 150_000_000

Levels = list[float]  # black and white; empty for a set of 8-bit photos
Pixels = NDArray[Any]  # upright `[height, width, channels]`: grey or RGB, then any alpha

_SAMPLE_VALUES = 1 << 22
_MARKER_WIDTH = 0.02  # of the range
_GREYS, _UNSIGNED = (0, 1), 1  # as TIFF's tags number them


def is_tiff(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def check_tiff(path: str | os.PathLike[str]) -> None:
    """Refuse a TIFF that is more than one picture: a stack, or bands that are no colours."""
    if not is_tiff(path):
        return
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        first, others = tiff.pages.first, (page.aspage() for page in islice(tiff.pages, 1, 64))
        size = first.imagelength, first.imagewidth
        # Thumbnails and a pyramid's levels are smaller.
        twins = (p for p in others if (p.imagelength, p.imagewidth) == size)
        # ImageJ may describe a stack by its first page alone.
        count = (tiff.imagej_metadata or {}).get("images", first.imagedepth)
        if count > 1 or any(not (page.is_reduced or page.is_mask) for page in twins):
            fault = "is a stack of full-size pages; save each page, or their projection, by itself"
            raise ValueError(f"{os.fspath(path)} {fault}")
        bands = first.samplesperpixel - any(first.extrasamples[-1:])  # less any alpha
        if first.photometric in _GREYS and bands != 1 and (bands != 3 or not _is_deep(first)):
            raise ValueError(
                f"{os.fspath(path)} has {bands} bands that are no colours; "
                "save one of them as grey, or three as RGB"
            )


def tiff_profile(path: str | os.PathLike[str]) -> bytes | None:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        profile: bytes | None = tiff.pages.first.tags.valueof(ExifTags.Base.InterColorProfile)
    return profile


def _is_deep(page: Any) -> bool:
    return bool(page.bitspersample > 8 or page.sampleformat != _UNSIGNED)


def read_tiff(path: str | os.PathLike[str]) -> Pixels | None:
    """The first page, or None for one that is left to Pillow."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page, kinds = tiff.pages.first, tifffile.PHOTOMETRIC
        if not _is_deep(page) or page.photometric not in (*_GREYS, kinds.RGB):
            return None
        if page.imagelength * page.imagewidth > MAX_PIXELS or page.size > 4 * MAX_PIXELS:
            raise Image.DecompressionBombError
        planes = page.asarray(squeeze=False)[:, 0]
        pixels = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        has_alpha = any(page.extrasamples[-1:])
        colours = pixels.shape[2] - has_alpha
        if page.photometric == kinds.RGB:
            pixels = pixels if has_alpha else pixels[..., :3]
        if page.photometric == kinds.MINISWHITE:
            white = {"u": 2**page.bitspersample - 1, "i": -1}.get(pixels.dtype.kind, 1)
            np.subtract(white, pixels[..., :colours], out=pixels[..., :colours])
        return _upright(pixels, page.tags.valueof(ExifTags.Base.Orientation, 1))


def read_other(path: str | os.PathLike[str], image: Image.Image) -> Pixels | None:
    """The pixels of an opened image, or None if they have 8 bits. Pillow cuts colour to 8."""
    tiles: Any = getattr(image, "tile", None) or [(None, None, 0, None)]
    decoder, _, offset, layout = tiles[0]
    if image.format == "PNG" and ";16" in str(layout):
        exif = Image.Exif()  # Asking the image would decode it again.
        exif.load(image.info.get("exif", b""))
        return _upright(_decode(path, "png"), exif.get(ExifTags.Base.Orientation, 1))
    if image.format == "JPEG2000" and _jpeg2000_bits(path) > 8:
        return _decode(path, "jpeg2k")
    if decoder == "ppm" and image.mode == "RGB" and layout[-1] > 255:
        shape = image.height, image.width, 3
        return np.fromfile(path, ">u2", math.prod(shape), offset=offset).reshape(shape)
    return np.atleast_3d(np.asarray(image)) if image.mode.startswith(("I", "F")) else None


def _decode(path: str | os.PathLike[str], codec: str) -> Pixels:
    import imagecodecs

    return np.atleast_3d(imagecodecs.imread(os.fspath(path), codec, memmap=False))


def _jpeg2000_bits(path: str | os.PathLike[str]) -> int:
    """Of the first component, from the SIZ segment that starts the code stream."""
    content = Path(path).read_bytes()
    return content[content.index(b"\xff\x4f\xff\x51") + 42] % 128 + 1


def common_levels(images: Iterable[Pixels], count: int) -> Levels:
    """The set's range, but no further out than the span of the middle 99.8% of its content.

    Hot pixels, markers and padding then become white or black, and take none of the contrast.
    """
    samples, ends, random = [], [], np.random.default_rng(0)
    for pixels in images:
        colours = _colours(pixels)
        ends += [np.fmin.reduce(colours, None), np.fmax.reduce(colours, None)]
        share = min(colours.size, _SAMPLE_VALUES // count + 1, 1 << 16)
        samples.append(colours.flat[random.integers(colours.size, size=share)])
    if not samples:
        return []
    values = np.concatenate([*samples, ends], dtype=np.float64)
    if not len(values := values[np.isfinite(values)]):
        return [0.0, 1.0]
    low, high = np.quantile(_without_markers(values[:: 1 + len(values) // 500_000]), [0.001, 0.999])
    reach = high - low or np.inf
    black, white = max(values.min(), low - reach), min(values.max(), high + reach)
    return [float(black), float(white if white > black else black + max(1, abs(black)))]


def _without_markers(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Leave out the highest and the lowest value, and those near them if they are a minority."""
    for sign in (1, -1):
        distance = (sign * values).max() - sign * values
        is_near = distance <= _MARKER_WIDTH * np.quantile(distance, 0.999)
        rest = values[~is_near if is_near.mean() < 0.5 else distance > 0]
        values = rest if rest.size and np.ptp(rest) else values
    return values


def to_eight_bits(pixels: Pixels, levels: Levels | None) -> Image.Image:
    """NaN, which marks a pixel without data, becomes black."""
    full = 1 if pixels.dtype.kind == "f" else min(65_535, np.iinfo(pixels.dtype).max)
    black, white = levels or (0, full)
    height, width, channels = pixels.shape
    image = Image.new(["L", "LA", "RGB", "RGBA"][channels - 1], (width, height), None)
    step = max(1, (1 << 18) // width)
    for top in range(0, height, step):
        strip = pixels[top : top + step].astype(np.float64)
        colours = _colours(strip)
        colours[:] = (colours - black) / (white - black)
        strip[..., colours.shape[2] :] /= full
        scaled = np.rint(np.nan_to_num(strip).clip(0, 1) * 255).astype(np.uint8)
        image.paste(Image.fromarray(scaled[..., 0] if channels == 1 else scaled), (0, top))
    return image


def _colours(pixels: Pixels) -> Pixels:
    return pixels[..., : 1 if pixels.shape[2] < 3 else 3]


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    turned = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    axes = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ())
    return np.flip(turned, axes)
