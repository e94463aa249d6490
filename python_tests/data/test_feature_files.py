"""A bag's features, in the files that slide pipelines and people write."""

import pickle
import sys

import h5py
import numpy as np
import pytest
import safetensors.numpy
import torch

from ordinal_ext.data.bags import Bags
from ordinal_ext.data.feature_files import read_coords, read_features
from ordinal_ext.training import ConvMPT

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
COORDS = 256 * np.arange(8).reshape(4, 2)


def save_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


def save_pt(path, **arrays):
    torch.save({"slide": "a", **{name: torch.tensor(a) for name, a in arrays.items()}}, path)


NAMED = {
    "h5": save_h5,
    "pt": save_pt,
    "npz": np.savez_compressed,
    "safetensors": lambda path, **arrays: safetensors.numpy.save_file(arrays, path),
}
SINGLE = {
    "npy": np.save,
    "numpy.pt": lambda path, rows: torch.save(rows, path),
    "half.pt": lambda path, rows: torch.save(torch.tensor(rows).half(), path),
    "bfloat16.pt": lambda path, rows: torch.save(torch.tensor(rows).bfloat16(), path),
    "batch.pt": lambda path, rows: torch.save(torch.tensor(rows)[None].requires_grad_(), path),
}
EVERY = SINGLE | {s: lambda p, rows, s=s: NAMED[s](p, features=rows) for s in NAMED}


@pytest.mark.parametrize("name", ["features", "feats", "embeddings"])
@pytest.mark.parametrize("suffix", NAMED)
def test_coordinates_are_not_taken_for_features(tmp_path, suffix, name):
    NAMED[suffix](path := tmp_path / f"bag.{suffix}", coords=COORDS, **{name: ROWS})
    assert np.array_equal(Bags([path])[0], ROWS)
    assert np.array_equal(read_coords(path, 4), COORDS)
    with pytest.warns(UserWarning, match="left out its coordinates"):
        assert read_coords(path, 5) is None


@pytest.mark.parametrize("suffix", NAMED)
def test_two_candidates_need_features_key(tmp_path, suffix):
    NAMED[suffix](path := tmp_path / f"bag.{suffix}", uni=ROWS, conch=-ROWS)
    with pytest.raises(ValueError, match=r"several arrays .*features_key"):
        Bags([path])
    assert np.array_equal(Bags([path], "conch")[0], -ROWS)
    with pytest.raises(ValueError, match=r"has no array 'other'.*it holds .*'uni'"):
        Bags([path], "other")


def test_every_format_gives_the_same_model(tmp_path):
    bags = [np.random.default_rng(i).integers(-9, 9, (3 + i, 5)).astype("f4") for i in range(8)]

    def model_of(given):
        ConvMPT(max_iter=3, random_state=0).fit(given, [0, 1] * 4).save(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    expected = model_of(bags)
    for suffix, save in EVERY.items():
        paths = [tmp_path / f"{index}.{suffix}" for index in range(8)]
        for path, bag in zip(paths, bags, strict=True):
            save(path, bag)
        assert model_of(paths) == expected, suffix


def test_numpy_arrays_in_a_dict_are_read_and_stay_forbidden_elsewhere(tmp_path):
    torch.save({"features": ROWS.astype("f2"), "coords": COORDS}, path := tmp_path / "bag.pt")
    assert np.array_equal(read_features(str(path), None), ROWS)
    assert np.array_equal(read_coords(path, 4), COORDS)
    with pytest.raises(pickle.UnpicklingError):
        torch.load(path)


def test_an_hdf5_file_may_be_open_elsewhere(tmp_path):
    save_h5(path := tmp_path / "bag.h5", features=ROWS)
    with h5py.File(path) as elsewhere:
        assert np.array_equal(read_features(str(path), None), ROWS)
        assert np.array_equal(elsewhere["features"], ROWS)


def test_links_are_followed_only_within_an_hdf5_file(tmp_path):
    save_h5(tmp_path / "other.h5", features=ROWS)
    save_h5(path := tmp_path / "bag.h5", uni=ROWS, conch=-ROWS)
    layout = h5py.VirtualLayout(ROWS.shape, ROWS.dtype)
    layout[:] = h5py.VirtualSource("absent.h5", "features", ROWS.shape)
    with h5py.File(path, "a") as file:
        file["near"], file["features"] = h5py.SoftLink("/uni"), h5py.ExternalLink("other.h5", "/")
        file.create_virtual_dataset("virtual", layout)
    assert np.array_equal(read_features(str(path), "near"), ROWS)
    for key in (None, "virtual"):
        with pytest.raises(ValueError, match=r"bag\.h5: '\w+' is an external link"):
            read_features(str(path), key)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickled_object_is_refused_and_not_run(tmp_path):
    torch.save({"features": Touch(tmp_path / "ran")}, tmp_path / "bag.pt")
    with pytest.raises(ValueError, match="pickled code is never run"):
        Bags([tmp_path / "bag.pt"])
    torch.save(np.array([[Touch(tmp_path / "ran")]]), tmp_path / "bag.pt")
    with pytest.raises(ValueError, match="pickled code is never run"):
        Bags([tmp_path / "bag.pt"])
    np.savez(tmp_path / "bag.npz", features=np.array([[Touch(tmp_path / "ran")]]))
    with pytest.raises(ValueError, match="has no array"):
        Bags([tmp_path / "bag.npz"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", EVERY)
def test_a_file_that_is_cut_short_gives_an_error_and_no_bus_error(tmp_path, suffix):
    rows = np.ones((5000, 8), np.float32)
    EVERY[suffix](path := tmp_path / f"bag.{suffix}", rows)
    bags = Bags([path])
    in_use = bags[0]
    path.write_bytes(path.read_bytes()[:200])
    assert np.array_equal(in_use, rows)
    with pytest.raises(ValueError, match="changed while it was in use"):
        bags[0]
    with pytest.raises(ValueError, match=r"bag\.\S+ is not a whole"):
        Bags([path])


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    save_h5(tmp_path / "bag.h5", features=ROWS)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"needs h5py; run: pip install 'ordinal-ext\[formats\]'"):
        Bags([tmp_path / "bag.h5"])
