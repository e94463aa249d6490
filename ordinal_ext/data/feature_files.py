"""Files that each hold a bag's features. None is mapped: a rewritten map kills the process."""

import math
import os
import pickle
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from ordinal_ext.data.messages import quote, quote_all, reading, warn

MAX_VALUES = 1_000_000_000  # of a compressed array

_FEATURES = ("features", "feats")
_PLACES = ("coords", "coordinates", "coords_patching")

# What a pickled NumPy array of numbers names, under NumPy 1 and 2. Trident saves such arrays.
_REBUILD: Any = np.empty(0).__reduce__()[0]
_NUMPY_GLOBALS: list[Any] = [
    *((_REBUILD, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *{type(np.dtype(code)) for code in "?efd" + np.typecodes["AllInteger"]},
    np.ndarray,
    np.dtype,
]


class Stored(NamedTuple):
    """An array that may not have been read yet."""

    shape: tuple[int, ...]
    read: Callable[[], Any]
    is_external: bool = False  # Its values lie in other files.


Arrays = dict[str, Stored]  # A file's only array, if it has no name, is under "".


def _npy(path: str, stack: ExitStack) -> Arrays:
    # Mapping checks the header against the file's size, and touches no page.
    return {"": Stored(np.lib.format.open_memmap(path, mode="r").shape, partial(np.load, path))}


def _npz(path: str, stack: ExitStack) -> Arrays:
    archive, arrays, npy = stack.enter_context(zipfile.ZipFile(path)), {}, np.lib.format
    for name in archive.namelist():
        member = stack.enter_context(archive.open(name))
        is_first_version = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
        member.seek(0)
        if dtype.kind in "biuf":
            arrays[name.removesuffix(".npy")] = Stored(shape, partial(npy.read_array, member))
    return arrays


def _hdf5(path: str, stack: ExitStack) -> Arrays:
    import h5py

    # Through a file object, HDF5 takes no lock, and cannot clash with the caller's own handle.
    stream = stack.enter_context(open(path, "rb"))  # noqa: SIM115
    file = stack.enter_context(h5py.File(stream, "r"))
    names: list[bytes] = []
    file.id.links.visit(names.append)
    arrays: Arrays = {}
    for name in map(os.fsdecode, names):
        if isinstance(file.get(name, getlink=True), h5py.ExternalLink):
            arrays[name] = Stored((0, 0), list, is_external=True)
        elif isinstance(item := file.get(name), h5py.Dataset) and _holds_numbers(item):
            is_external = bool(item.is_virtual or item.external)
            arrays[name] = Stored(item.shape, partial(np.asarray, item), is_external)
    return arrays


def _torch(path: str, stack: ExitStack) -> Arrays:
    # Leaving the block forbids all that it names, so it must not name what the caller allowed.
    allowed = torch.serialization.get_safe_globals()
    try:
        with torch.serialization.safe_globals([g for g in _NUMPY_GLOBALS if g not in allowed]):
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=False)
    except pickle.UnpicklingError:
        raise ValueError("it holds more than arrays, and pickled code is never run") from None
    return _in_memory(saved if isinstance(saved, dict) else {"": saved})


def _safetensors(path: str, stack: ExitStack) -> Arrays:
    return _in_memory(safetensors.torch.load(Path(path).read_bytes()))


def _in_memory(saved: dict[Any, Any]) -> Arrays:
    arrays = {}
    for name, item in saved.items():
        if isinstance(item, torch.Tensor):
            arrays[str(name)] = Stored(tuple(item.shape), item.detach)
        elif isinstance(item, np.ndarray) and _holds_numbers(item):
            arrays[str(name)] = Stored(item.shape, item.view)
    return arrays


def _holds_numbers(array: Any) -> bool:
    return bool(array.shape) and array.dtype.kind in "biuf"


# For each suffix: its reader, and what writes such a file.
_FORMATS: dict[str, tuple[Callable[[str, ExitStack], Arrays], str]] = {
    ".npy": (_npy, "numpy.save"),
    ".npz": (_npz, "numpy.savez"),
    ".h5": (_hdf5, "h5py"),
    ".hdf5": (_hdf5, "h5py"),
    ".pt": (_torch, "torch.save"),
    ".pth": (_torch, "torch.save"),
    ".safetensors": (_safetensors, "safetensors"),
}


def is_feature_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _FORMATS


def features_shape(path: str, key: str | None) -> tuple[int, ...]:
    with _open(path) as arrays:
        return _checked_shape(path, _choose(path, arrays, key))


def read_features(path: str, key: str | None) -> Any:
    """An array or a tensor."""
    with _open(path) as arrays:
        stored = _choose(path, arrays, key)
        shape = _checked_shape(path, stored)
        return stored.read().reshape(shape)


def read_coords(path: str | os.PathLike[str], rows: int) -> NDArray[Any] | None:
    """Each row's place in its slide, `[rows, 2]`, if the file has them."""
    with _open(name := os.fsdecode(path)) as arrays:
        for stored in (arrays[key] for key in _PLACES if key in arrays):
            if stored.is_external:
                warn(name, "left out its coordinates, which are an external link")
                continue
            if (shape := _checked_shape(name, stored)) != (rows, 2):
                warn(name, f"left out its coordinates, whose shape is {shape} and not {(rows, 2)}")
                continue
            coords = np.asarray(stored.read()).reshape(shape)
            if np.isfinite(coords).all():
                return coords
            warn(name, "left out its coordinates, which are not all finite numbers")
    return None


@contextmanager
def _open(path: str) -> Iterator[Arrays]:
    suffix = Path(path).suffix.lower() if is_feature_file(path) else ".npy"
    reader, writer = _FORMATS[suffix]
    fault = f" is not a whole {suffix} file of numbers ({{}}); write it again with {writer}"
    with reading(path, fault), ExitStack() as stack:
        yield reader(path, stack)


def _choose(path: str, arrays: Arrays, key: str | None) -> Stored:
    tables = [name for name, stored in arrays.items() if len(stored.shape) >= 2]
    if "" in arrays or key is not None:
        found = [name for name in arrays if name in ("", key)]
    else:
        found = [name for name in tables if name in _FEATURES]
        found = found or [name for name in tables if name.split("/")[-1] not in _PLACES]
    if len(found) > 1:
        raise ValueError(
            f"{path} has several arrays that could be the features, {quote_all(found)}; "
            "name one with features_key, or --features-key"
        )
    if not found:
        wanted = "[rows, features]" if key is None else f"{quote(key)}, the features_key"
        raise ValueError(f"{path} has no array {wanted}; it holds {quote_all(arrays) or 'none'}")
    if arrays[found[0]].is_external:
        raise ValueError(
            f"{path}: {quote(found[0])} is an external link, whose values lie in another file; "
            "list that file, or copy the array into this one"
        )
    return arrays[found[0]]


def _checked_shape(path: str, stored: Stored) -> tuple[int, ...]:
    """Without the leading 1 of a batch. Deflate packs at most 250 float32 values into a byte."""
    shape, size = stored.shape, os.path.getsize(path)
    if math.prod(shape) > max(1 << 24, size, min(250 * size, MAX_VALUES)):
        raise ValueError(
            f"{path} declares an array of shape {shape}, which is over the limit for a file of "
            f"{size:,} bytes; write it again, without compression"
        )
    return shape[1:] if len(shape) == 3 and shape[0] == 1 else shape
