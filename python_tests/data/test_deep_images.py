"""Images of more than 8 bits share one scale, and keep their contrast."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from ordinal_ext.data.images import Photos, find_levels, open_photo
from ordinal_ext.training import CNNPOR, load

RAMP = np.linspace(0, 1, 32 * 32).reshape(32, 32)


def png(path, pixels):
    path.write_bytes(imagecodecs.png_encode(pixels))


def colour_png(path, pixels):
    png(path, np.dstack([pixels] * 3))


def colour_tiff(path, pixels):
    planes = np.stack([pixels] * 3)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate", compression="lzw")


def colour_jpeg2000(path, pixels):
    path.write_bytes(imagecodecs.jpeg2k_encode(np.dstack([pixels] * 3), level=0))


def colour_ppm(path, pixels):
    path.write_bytes(b"P6 32 32 65535\n" + pixels.repeat(3).tobytes())


KINDS = {
    "12 bits in 16": (png, "png", "u2", 0, 4095),
    "narrow and high": (png, "png", "u2", 30_000, 30_200),
    "16-bit colour PNG": (colour_png, "png", "u2", 0, 255),
    "16-bit colour TIFF": (colour_tiff, "tif", "u2", 0, 255),
    "16-bit colour JPEG 2000": (colour_jpeg2000, "jp2", "u2", 0, 4095),
    "16-bit colour PPM": (colour_ppm, "ppm", ">u2", 0, 4095),
    "floats": (tifffile.imwrite, "tif", "f4", 30, 200),
    "doubles": (tifffile.imwrite, "tif", "f8", -1e-3, 1e-3),
    "signs": (tifffile.imwrite, "tif", "i2", -1000, 400),
    "big-endian": (tifffile.imwrite, "tif", ">u2", 0, 4095),
}


def write(folder, kind, pictures):
    """`pictures` run from 0 to 1."""
    save, suffix, dtype, low, high = KINDS[kind]
    paths = [folder / f"{number}.{suffix}" for number in range(len(pictures))]
    for path, picture in zip(paths, pictures, strict=True):
        save(path, (low + picture * (high - low)).astype(dtype))
    return paths


def seen(paths):
    photos = Photos(paths, (32, 32), find_levels(paths))
    return np.array([photos[index].numpy() for index in range(len(paths))], dtype=int)


@pytest.mark.parametrize("kind", KINDS)
def test_one_scale_spans_the_whole_set(tmp_path, kind):
    pictures = np.array([RAMP / 2, RAMP / 2 + 0.5])
    assert np.abs(seen(write(tmp_path, kind, pictures)) - 255 * pictures[:, None]).max() < 2


@pytest.mark.parametrize("kind", ["12 bits in 16", "narrow and high", "signs"])
def test_brightness_is_learnt_and_the_model_remembers_its_scale(tmp_path, kind):
    grades = np.arange(18) % 3
    noise = np.random.default_rng(0).uniform(size=(18, 32, 32))
    paths = write(tmp_path, kind, 0.4 * grades[:, None, None] + 0.2 * noise)
    model = CNNPOR(backbone="lenet", recipe="plain", epochs=25, random_state=0).fit(paths, grades)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").predict(paths[1::3]).tolist() == [1] * 6
    assert model.score(paths, grades) == 1


@pytest.mark.parametrize("marker", [(65_535, 65_536), (64_800, 65_536)], ids=["flat", "noisy"])
def test_a_marker_and_padding_do_not_take_the_contrast(tmp_path, marker):
    rng, grades = np.random.default_rng(0), np.arange(30) % 3
    pixels = rng.normal(1000, 5, (30, 32, 32))
    pixels[:, 12:20, 12:20] += 25 * grades[:, None, None]
    pixels[:, :2], pixels[:, -1, :20] = 0, rng.integers(*marker, (30, 20))
    paths = [tmp_path / f"{number}.png" for number in range(30)]
    for path, picture in zip(paths, pixels, strict=True):
        png(path, picture.astype("u2"))
    lesions = seen(paths)[:, 0, 12:20, 12:20].mean((1, 2))
    assert np.diff(lesions.reshape(10, 3)).min() > 15
    model = CNNPOR(backbone="lenet", recipe="plain", epochs=25, random_state=0)
    assert model.fit(paths[:21], grades[:21]).score(paths[21:], grades[21:]) == 1


def test_sparse_bright_spots_keep_their_contrast(tmp_path):
    pixels = np.random.default_rng(0).normal(100, 5, (32, 32))
    pixels[0] = np.linspace(10_000, 40_000, 32)
    png(tmp_path / "spots.png", pixels.astype("u2"))
    assert find_levels([tmp_path / "spots.png"]) == [pytest.approx(85, abs=5), 40_000]


@pytest.mark.parametrize(("dtype", "bands"), [("u1", 2), ("u1", 3), ("u1", 4), ("u2", 5)])
def test_bands_that_are_no_colours_are_named(tmp_path, dtype, bands):
    options = {"photometric": "minisblack", "extrasamples": ["unspecified"] * (bands - 1)}
    pixels = np.zeros((8, 8, bands), dtype)
    tifffile.imwrite(path := tmp_path / "bands.tif", pixels, planarconfig="contig", **options)
    with pytest.raises(ValueError, match=rf"bands\.tif has {bands} bands that are no colours"):
        open_photo(path)


def test_a_hot_pixel_does_not_take_the_contrast(tmp_path):
    pixels = (np.tile(RAMP, (4, 4)) * 1000).astype("u2")
    pixels[5, 5] = 65_535
    png(tmp_path / "hot.png", pixels)
    assert find_levels([tmp_path / "hot.png"])[1] < 2100


def test_white_is_zero(tmp_path):
    pixels = (RAMP * 4095).astype("u2")
    tifffile.imwrite(tmp_path / "plain.tif", pixels)
    tifffile.imwrite(tmp_path / "inverted.tif", 65_535 - pixels, photometric="miniswhite")
    plain, inverted = seen([tmp_path / "plain.tif", tmp_path / "inverted.tif"])
    assert np.array_equal(plain, inverted)
    assert np.ptp(plain) == 255


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_a_stack_is_refused(tmp_path, options):
    pages = np.zeros((5, 32, 32), "u1")
    tifffile.imwrite(path := tmp_path / "stack.tif", pages, photometric="minisblack", **options)
    with pytest.raises(ValueError, match=r"stack\.tif is a stack of full-size pages"):
        CNNPOR(backbone="lenet").fit([path, path], [0, 1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "second_side"), [("pyramid.tif", 16), ("film.gif", 32), ("phone.mpo", 32)]
)
def test_thumbnails_and_further_frames_are_no_stack(tmp_path, name, second_side):
    second = Image.new("RGB", (second_side, second_side), "black")
    Image.new("RGB", (32, 32), "white").save(tmp_path / name, save_all=True, append_images=[second])
    assert (seen([tmp_path / name]) == 255).all()
