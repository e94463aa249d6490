"""Replace a file all at once, or not at all."""

import errno
import fcntl
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT = ".ordinal-ext-{}.tmp"


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Give a binary file that takes the place of `path` once the block has ended well.

    After an error, an interrupt or a crash, `path` is as it was. A link is written through.
    """
    target = Path(os.path.realpath(path))
    stem = f"{zlib.crc32(os.fsencode(target.name)):08x}"
    draft = target.with_name(_DRAFT.format(stem + secrets.token_hex(8)))
    try:
        if is_stream(path):
            descriptor = _own_descriptor(path)
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                yield stream
            return
        check_writable(path)
        remove_drafts(target.parent, stem)
        with open(draft, "xb") as file:
            with suppress(OSError):  # Not every file system has locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            os.replace(draft, target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        if os.path.exists(draft):
            draft.unlink()


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether it is a pipe, a device or a redirected output: those are written, never replaced."""
    return os.path.exists(path) and (not os.path.isfile(path) or _own_descriptor(path) is not None)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Renaming would get round a file's own permissions, and so would root."""
    if os.path.exists(path) and not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "this file is read-only", os.fspath(path))


def remove_drafts(folder: Path, stem: str = "") -> None:
    """Delete what killed writers left. A live one holds a lock, or has only just begun."""
    for draft in folder.glob(_DRAFT.format(stem + "*")):
        with suppress(OSError), open(draft, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not stem or draft.stat().st_size or time.time() - draft.stat().st_mtime > 60:
                draft.unlink()


def _own_descriptor(path: str | os.PathLike[str]) -> int | None:
    """The open descriptor behind a name such as /dev/stdout or /dev/fd/3."""
    name = Path(path)
    for descriptor in (
        [int(name.name)] if re.fullmatch(r"/(dev|proc/self)/fd/\d+", str(name)) else [1, 2]
    ):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), name.stat()):
                return descriptor
    return None
