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

from ordinal_ext.data.messages import warn

MAX_PIXELS = 150_000_000

Levels = list[float]  # black and white; empty for a set of 8-bit photos
Pixels = NDArray[Any]  # upright `[height, width, channels]`: grey or RGB, then any alpha

_SAMPLE_VALUES = 1 << 22


def is_tiff(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_stack(path: str | os.PathLike[str]) -> bool:
    """Whether a TIFF has several full-size pages. Thumbnails and a pyramid's levels are smaller."""
    if not is_tiff(path):
        return False
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        first, others = tiff.pages.first, (page.aspage() for page in islice(tiff.pages, 1, 64))
        size = first.imagelength, first.imagewidth
        twins = (p for p in others if (p.imagelength, p.imagewidth) == size)
        # ImageJ may describe a stack by its first page alone.
        count = (tiff.imagej_metadata or {}).get("images", first.imagedepth)
        return count > 1 or any(not (page.is_reduced or page.is_mask) for page in twins)


def read_tiff(path: str | os.PathLike[str]) -> Pixels | None:
    """The first page, or None for one that is left to Pillow."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page, kinds = tiff.pages.first, tifffile.PHOTOMETRIC
        is_deep = page.bitspersample > 8 or page.sampleformat != tifffile.SAMPLEFORMAT.UINT
        if not is_deep or page.photometric not in (kinds.MINISWHITE, kinds.MINISBLACK, kinds.RGB):
            return None
        if page.imagelength * page.imagewidth > MAX_PIXELS or page.size > 4 * MAX_PIXELS:
            raise Image.DecompressionBombError
        planes = page.asarray(squeeze=False)[:, 0]
        pixels = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        has_alpha = any(page.extrasamples[-1:])
        colours = pixels.shape[2] - has_alpha
        if page.photometric == kinds.RGB:
            pixels = pixels if has_alpha else pixels[..., :3]
        elif colours not in (1, 3):
            raise ValueError(f"it has {colours} channels, and not 1 or 3")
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
        return _upright(_decode(path), exif.get(ExifTags.Base.Orientation, 1))
    if image.format == "JPEG2000" and _jpeg2000_bits(path) > 8:
        return _decode(path)
    if decoder == "ppm" and image.mode == "RGB" and layout[-1] > 255:
        shape = image.height, image.width, 3
        return np.fromfile(path, ">u2", math.prod(shape), offset=offset).reshape(shape)
    return np.atleast_3d(np.asarray(image)) if image.mode.startswith(("I", "F")) else None


def _decode(path: str | os.PathLike[str]) -> Pixels:
    import imagecodecs

    content = Path(path).read_bytes()
    is_png = content.startswith(b"\x89PNG")
    return np.atleast_3d((imagecodecs.png_decode if is_png else imagecodecs.jpeg2k_decode)(content))


def _jpeg2000_bits(path: str | os.PathLike[str]) -> int:
    """Of the first component, from the SIZ segment that starts the code stream."""
    content = Path(path).read_bytes()
    return content[content.index(b"\xff\x4f\xff\x51") + 42] % 128 + 1


def common_levels(images: Iterable[Pixels], count: int) -> Levels:
    """The set's range, but no further out than the span of its middle 99.8%: pixels can be hot."""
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
    low, high = np.quantile(values, [0.001, 0.999])
    reach = high - low or np.inf
    black, white = max(values.min(), low - reach), min(values.max(), high + reach)
    return [float(black), float(white if white > black else black + max(1, abs(black)))]


def to_eight_bits(path: str | os.PathLike[str], pixels: Pixels, levels: Levels) -> Image.Image:
    """NaN, which marks a pixel without data, becomes black."""
    full = 1 if pixels.dtype.kind == "f" else min(65_535, np.iinfo(pixels.dtype).max)
    black, white = levels or (0, full)
    if not levels:
        message = f"the model was trained on 8 bits, so 0 to {full:,} is taken as black to white"
        warn(os.fspath(path), message)
    height, width, channels = pixels.shape
    image = Image.new(["L", "LA", "RGB", "RGBA"][channels - 1], (width, height), None)
    clipped, step = 0, max(1, (1 << 18) // width)
    for top in range(0, height, step):
        strip = pixels[top : top + step].astype(np.float64)
        colours = _colours(strip)
        colours[:] = (colours - black) / (white - black)
        clipped += int(np.count_nonzero(np.abs(colours - 0.5) > 0.6))
        strip[..., colours.shape[2] :] /= full
        scaled = np.rint(np.nan_to_num(strip).clip(0, 1) * 255).astype(np.uint8)
        image.paste(Image.fromarray(scaled[..., 0] if channels == 1 else scaled), (0, top))
    if 2 * clipped > _colours(pixels).size:
        message = f"most of its pixels lie outside the model's range, {black:g} to {white:g}"
        warn(os.fspath(path), f"{message}; check its bit depth and units")
    return image


def _colours(pixels: Pixels) -> Pixels:
    return pixels[..., : 1 if pixels.shape[2] < 3 else 3]


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    turned = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    axes = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ())
    return np.flip(turned, axes)
