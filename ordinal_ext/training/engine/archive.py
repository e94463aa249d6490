"""Named tensors and a JSON header in one safetensors file: a model, or a checkpoint."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
from torch import Tensor

from ordinal_ext.data.arrays import as_array
from ordinal_ext.data.atomic import atomic_write

FORMAT_VERSION = 3
MAX_HEADER_BYTES = 64 << 20

Header = dict[str, Any]
Tensors = dict[str, Tensor]

# Safetensors orders metadata keys at random; with one key, one model is always the same bytes.
_KEY = "ordinal_ext"


def digest(parts: Iterable[Any]) -> str:
    """The SHA-256 of a series of byte strings, arrays and tensors."""
    hashed = hashlib.sha256()
    for part in parts:
        array = np.frombuffer(part, np.uint8) if isinstance(part, bytes) else as_array(part)
        hashed.update(f"{array.dtype.str}{array.shape}".encode())
        hashed.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return hashed.hexdigest()


def checksum(header: Header, tensors: Tensors) -> str:
    parts = [part for name in sorted(tensors) for part in (name.encode(), tensors[name])]
    if header["format_version"] > 1:
        parts.append(json.dumps({key: header[key] for key in header if key != "sha256"}).encode())
    return digest(parts)


def write(path: str | os.PathLike[str], header: Header, tensors: Tensors) -> None:
    # Copied, because safetensors refuses tensors that share memory, as tied weights do.
    plain = {name: x.detach().to("cpu", copy=True).contiguous() for name, x in tensors.items()}
    header = {"format_version": FORMAT_VERSION, **header}
    text = json.dumps({**header, "sha256": checksum(header, plain)}, allow_nan=False)
    content = safetensors.torch.save(plain, {_KEY: text})
    if int.from_bytes(content[:8], "little") > MAX_HEADER_BYTES:
        raise ValueError(f"names and history exceed the limit of {MAX_HEADER_BYTES >> 20} MB")
    with atomic_write(path) as file:
        file.write(content)


def read(path: str | os.PathLike[str]) -> tuple[Header, Tensors]:
    """Call within `file_errors`. Allocates no more than the file holds."""
    with open(path, "rb") as file:
        if int.from_bytes(file.read(8), "little") > MAX_HEADER_BYTES:
            raise ValueError("it is not a safetensors file, or its header exceeds the limit")
    with safetensors.safe_open(path, "pt") as archive:
        metadata, names = archive.metadata() or {}, archive.keys()
        if _KEY not in metadata:
            raise ValueError("ordinal-ext did not write it")
        header: Header = json.loads(metadata[_KEY])
        version = header["format_version"]
        if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
            raise ValueError(
                f"it has format_version {version!r}, and this release reads up to "
                f"{FORMAT_VERSION}: a later one needs a newer ordinal-ext"
            )
        # Copied out of the mapped file, which may be replaced, and whose alignment can change bits.
        tensors = {name: archive.get_tensor(name).clone() for name in names}
    if checksum(header, tensors) != header["sha256"]:
        raise ValueError("its contents do not match their checksum")
    return header, tensors


@contextmanager
def file_errors(path: str | os.PathLike[str], role: str, remedy: str) -> Iterator[None]:
    """Report whatever goes wrong in making sense of a file as one line that names it."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # Any field of a damaged file can be missing or of any type.
        if isinstance(error, OSError):
            cause = error.strerror or str(error)
        elif isinstance(error, safetensors.SafetensorError):
            cause = f"it is truncated, or not a safetensors file: {error}"
        else:
            cause = str(error) if type(error) is ValueError else f"it is damaged: {error!r}"
        cause = " ".join(cause.split())[:300]
        raise ValueError(f"cannot use {os.fspath(path)} as a {role} ({cause}); {remedy}") from error
