"""Label sheets of ids, with the files in another folder."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile

from ordinal_ext.cli.reports import heatmaps


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train").mkdir()


def test_a_name_may_lack_its_extension_if_one_file_matches(cli, photos, photo_model):
    shutil.copy(photos / "1_dark" / "0.png", "train/10_left.jpeg")
    pd.DataFrame({"image": ["10_left"], "level": [0]}).to_csv("sheet.csv", index=False)
    command = "predict", photo_model, "sheet.csv --path image"
    assert "line 2, column 'image': there is no file '10_left'" in cli.refuses(*command)
    assert cli(*command, "--root train").table()["path"].tolist() == ["10_left"]
    shutil.copy("train/10_left.jpeg", "train/10_left.png")
    assert "matches '10_left.jpeg', '10_left.png'" in cli.refuses(*command, "--root train")


@pytest.mark.parametrize("kind", ["convmpt --max-iter 2", "cnnpor --epochs 2 --recipe plain"])
def test_ids_keep_their_dots_and_zeros(cli, kind):
    ids = ["TCGA-01.A3", "007", "7", "slide.svs"]
    for number, stem in enumerate(["TCGA-01.A3", "007", "7", "slide"]):
        with h5py.File(f"train/{stem}.h5", "w") as file:
            file["features"] = np.random.default_rng(number).normal(size=(number + 1, 3))
            file["coords"] = np.full((number + 1, 2), number)
    pd.DataFrame({"slide": ids, "label": [0, 1, 0, 1]}).to_csv("sheet.csv", index=False)
    cli(f"train {kind} sheet.csv --path slide --root train --out m")
    options = "--instances tiles.csv" * kind.startswith("convmpt")
    assert cli("predict m sheet.csv --root train", options).table(dtype=str)["path"].tolist() == ids
    if options:
        tiles = pd.read_csv("tiles.csv", dtype={"bag": str})
        assert tiles.groupby("bag", sort=False)["x"].sum().tolist() == [0, 2, 6, 12]


def test_a_heat_map_shows_a_deep_photo_on_the_models_scale(tmp_path):
    tifffile.imwrite("deep.tif", np.linspace(30, 200, 64, dtype="f4").reshape(8, 8))
    scores, photo = np.zeros((2, 2)), tmp_path / "deep.tif"
    heat_map = heatmaps.HeatMap("", "", "", scores, photo=photo, canvas=(8, 8), levels=[30, 200])
    figure = heatmaps.build_figure(heat_map, heatmaps.Scale.of([heat_map]))
    assert np.ptp(figure.axes[0].images[0].get_array()) == 255


def test_a_phones_photos_are_refused_by_their_format(cli, tmp_path):
    for grade in "01":
        (tmp_path / "train" / grade).mkdir()
        (tmp_path / "train" / grade / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert "IMG_1.HEIC is HEIC, which is not read" in cli.refuses("train cnnpor train --out m")
