import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms

from ordinal_ext.data.images import Photos, is_image_name, open_photo, typical_size


def picture():
    """Dark on the left, and light on the right."""
    pixels = np.full((16, 32), 40, np.uint8)
    pixels[:, 16:] = 200
    return pixels


def read(path, size=(16, 32)):
    return Photos([path], size)[0].numpy().astype(int)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "png"),
        ("LA", "png"),
        ("P", "gif"),
        ("P", "png"),
        ("RGB", "bmp"),
        ("RGB", "jp2"),
        ("RGB", "jpg"),
        ("RGB", "ppm"),
        ("RGBA", "png"),
        ("RGBA", "webp"),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
    ],
)
def test_every_colour_mode_gives_the_same_pixels(tmp_path, mode, suffix):
    path = tmp_path / f"photo.{suffix}"
    Image.fromarray(picture()).convert(mode).save(path, quality=100)
    assert is_image_name(path)
    assert np.abs(read(path) - picture()).max() <= 2


@pytest.mark.parametrize(
    ("dtype", "white", "suffix"),
    [("<u2", 65535, "png"), (">u2", 65535, "tif"), ("<i4", 65535, "tif"), ("<f4", 1, "tif")],
)
def test_deep_pixels_are_scaled_and_not_clipped(tmp_path, dtype, white, suffix):
    path = tmp_path / f"deep.{suffix}"
    Image.fromarray((picture() * (white / 255)).astype(dtype)).save(path)
    assert (read(path) == picture()).all()


def adobe_rgb():
    """A profile with the primaries and the gamma of Adobe RGB (1998)."""
    options = {"whitepoint": [0.3127, 0.329], "primaries": [0.64, 0.33, 0.21, 0.71, 0.15, 0.06]}
    return imagecodecs.cms_profile("rgb", gamma=563 / 256, **options)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "alpha.png", "deep.tif"])
def test_a_colour_profile_is_applied(tmp_path, name):
    green, as_adobe, path = (40, 180, 60), (106, 179, 71), tmp_path / name
    image = Image.new("RGBA" if "alpha" in name else "RGB", (32, 16), as_adobe)
    if name == "deep.tif":
        tag = (ExifTags.Base.InterColorProfile, 7, len(adobe_rgb()), adobe_rgb(), True)
        tifffile.imwrite(path, np.array(image, "u2") * 257, extratags=[tag])
    else:
        image.save(path, icc_profile=adobe_rgb(), quality=100)
    assert np.abs(read(path).T - green).max() <= 4


def test_an_srgb_profile_and_one_of_another_mode_change_nothing(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 32, 3), np.uint8)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(pixels).save(tmp_path / "srgb.png", icc_profile=srgb)
    assert (read(tmp_path / "srgb.png") == pixels.transpose(2, 0, 1)).all()
    Image.fromarray(picture()).save(tmp_path / "grey.jpg", icc_profile=adobe_rgb(), quality=100)
    assert (read(tmp_path / "grey.jpg") == picture()).all()


@pytest.mark.parametrize("width", range(9, 17))
def test_the_odd_pixel_of_a_border_lies_on_the_right(tmp_path, width):
    Image.new("L", (width, 16), 255).save(tmp_path / "tall.png")
    (columns,) = (read(tmp_path / "tall.png")[0, 0] == 255).nonzero()
    assert (columns[0], len(columns)) == ((32 - width) // 2, width)


def test_what_lies_under_transparency_does_not_show(tmp_path):
    Image.new("RGBA", (32, 16), (9, 99, 199, 0)).save(tmp_path / "clear.png")
    assert (read(tmp_path / "clear.png") == 255).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = tmp_path / f"sideways.{suffix}"
    Image.fromarray(np.rot90(picture())).convert("RGB").save(path, exif=exif, quality=100)
    assert typical_size([path]) == (16, 32)
    assert np.abs(read(path) - picture()).max() <= 2


def test_a_photo_of_another_shape_is_kept_whole_and_undistorted(tmp_path):
    Image.new("RGB", (100, 200), (255, 0, 0)).save(tmp_path / "tall.png")
    red = read(tmp_path / "tall.png")[0]
    assert (red[:, 12:20] == 255).all()
    assert (np.delete(red, range(12, 20), axis=1) == 128).all()


def test_a_sliver_keeps_at_least_one_pixel(tmp_path):
    Image.new("RGB", (3000, 1), "white").save(tmp_path / "sliver.png")
    assert (read(tmp_path / "sliver.png") == 255).sum() == 3 * 32


@pytest.mark.parametrize("kept", [0, 10, 700])
def test_a_truncated_photo_is_named(tmp_path, kept):
    path = tmp_path / "cut.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"cut\.jpg .*replace or remove it$"):
        open_photo(path)


@pytest.mark.parametrize("side", [12_500, 100_000])
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path, side, recwarn):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"huge\.png has more than the limit of 150,000,000"):
        open_photo(path)
    assert not recwarn


def test_other_files_are_not_images():
    assert is_image_name("A.JPEG")
    assert not any(map(is_image_name, ["notes.txt", "figure.eps", "report.pdf", ".DS_Store"]))
