"""Photos as users have them, read when needed as upright 8-bit RGB of one size."""

import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from ordinal_ext.data import deep_images
from ordinal_ext.data.deep_images import MAX_PIXELS, Levels
from ordinal_ext.data.messages import reading

# Raster formats only: Pillow would hand some others, such as EPS, to an outside program.
_FORMATS = {"AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"}
_SUFFIXES = {
    suffix: name for suffix, name in Image.registered_extensions().items() if name in _FORMATS
}
_OTHER_FORMATS = {".heic": "HEIC", ".heif": "HEIF", ".dcm": "DICOM", ".jxl": "JPEG XL"}
_CENTRE = (0.49999, 0.49999)  # An odd pixel of the border goes to the right, or below.
_STRIP_PIXELS = 1 << 20

PhotoPath = str | os.PathLike[str]


def is_image_name(path: PhotoPath) -> bool:
    """Whether the name ends like that of a format which `open_photo` reads."""
    return Path(path).suffix.lower() in _SUFFIXES


def refuse_other_format(path: PhotoPath) -> None:
    if name := _OTHER_FORMATS.get(Path(path).suffix.lower()):
        raise ValueError(f"{os.fspath(path)} is {name}, which is not read; convert it to PNG")


def open_photo(
    path: PhotoPath, *, min_side: int | None = None, levels: Levels | None = None
) -> Image.Image:
    """A photo in grey or sRGB. With `min_side`, a JPEG may be decoded faster, and no smaller.

    `levels` is what `find_levels` gave. Without it, a deep photo spans the range of its type.
    """
    with _reading(path):
        deep_images.check_tiff(path)
        if (deep := _deep_pixels(path)) is not None:
            return _to_srgb(deep_images.to_eight_bits(deep, levels), _deep_profile(path))
        with _open(path) as image:
            if min_side is not None:
                image.draft(None, (min_side, min_side))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _to_srgb(image, image.info.get("icc_profile"))


def find_levels(paths: Sequence[PhotoPath]) -> Levels:
    """The values that become black and white in all the photos of more than 8 bits, if any."""

    def deep_photos() -> Iterator[NDArray[Any]]:
        for path in paths:
            with _reading(path):
                deep_images.check_tiff(path)
                if (pixels := _deep_pixels(path)) is not None:
                    yield pixels

    return deep_images.common_levels(deep_photos(), len(paths))


@contextmanager
def _reading(path: PhotoPath) -> Iterator[None]:
    name = os.fspath(path)
    with reading(path, " cannot be read as an image ({}); replace or remove it"):
        try:
            yield
        except Image.DecompressionBombError:
            fault = f"has more than the limit of {MAX_PIXELS:,} pixels; scale it down"
            raise ValueError(f"{name} {fault}") from None
        except UnidentifiedImageError:
            refuse_other_format(path)
            raise ValueError(f"{name} is not a readable image; replace or remove it") from None


@contextmanager
def _open(path: PhotoPath) -> Iterator[Image.Image]:
    # Given a name, Pillow would map some files, and a rewritten map kills the process.
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image = Image.open(file, formats=sorted(set(_SUFFIXES.values())))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image


def _deep_pixels(path: PhotoPath) -> NDArray[Any] | None:
    if deep_images.is_tiff(path):
        return deep_images.read_tiff(path)
    with _open(path) as image:
        return deep_images.read_other(path, image)


def _deep_profile(path: PhotoPath) -> bytes | None:
    if deep_images.is_tiff(path):
        return deep_images.tiff_profile(path)
    with _open(path) as image:
        return image.info.get("icc_profile")


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """To opaque grey or RGB. By strips, or each step would hold another copy of a large photo."""
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    transform = _colour_transform(profile, mode) if profile else None
    if image.mode in ("L", "RGB") and not image.has_transparency_data and not transform:
        return image
    result, step = Image.new("RGB", image.size, None), max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, step):
        strip = image.crop((0, top, image.width, min(top + step, image.height)))
        if strip.has_transparency_data:
            ground = Image.new("RGBA", strip.size, "white")
            strip = Image.alpha_composite(ground, strip.convert("RGBA"))
        strip = transform.apply(strip.convert(mode)) if transform else strip.convert("RGB")
        result.paste(strip, (0, top))
    return result


@lru_cache(maxsize=16)
def _colour_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that was left over from another colour mode."""
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    space, name = source.profile.xcolor_space.strip(), source.profile.profile_description or ""
    if space != mode.replace("L", "GRAY") or re.match("sRGB(?!.*(linear|g10))", name, re.I):
        return None
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    return ImageCms.ImageCmsTransform(source, srgb, mode, "RGB")


def typical_size(paths: Sequence[str], *, sample: int = 33) -> tuple[int, int]:
    """The upright (height, width) of a photo with the sample's median area and aspect ratio."""
    chosen = paths[:: -(-len(paths) // sample)]
    sizes = [open_photo(path).size for path in chosen]
    widths, heights = np.array(sizes, dtype=float).T
    area, aspect = np.median(widths * heights), np.median(widths / heights)
    return max(1, round((area / aspect) ** 0.5)), max(1, round((area * aspect) ** 0.5))


class Photos(torch.utils.data.Dataset[torch.Tensor]):
    """Photo files as uint8 `[3, H, W]`: each whole and undistorted, centred on grey."""

    def __init__(
        self, paths: Iterable[PhotoPath], size: tuple[int, int], levels: Levels | None = None
    ) -> None:
        self.paths = [os.fspath(path) for path in paths]
        self.size, self.levels = size, levels

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        height, width = self.size
        photo = open_photo(self.paths[index], min_side=2 * max(self.size), levels=self.levels)
        zoom = min(width / photo.width, height / photo.height)
        # `pad` would itself shrink a sliver to nothing.
        fitted = max(1, round(photo.width * zoom)), max(1, round(photo.height * zoom))
        photo = photo.resize(fitted, Image.Resampling.BICUBIC).convert("RGB")
        photo = ImageOps.pad(photo, (width, height), color="grey", centering=_CENTRE)
        return torch.from_numpy(np.array(photo)).permute(2, 0, 1)
