"""Replace a file, or several, all at once or not at all."""

import errno
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ordinal_ext._platform import in_use, sync_folder, unused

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
        with _named_errors(path, draft):
            if is_stream(path):
                descriptor = _own_descriptor(path)
                with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                    yield stream
                return
            check_writable(path)
            remove_drafts(target.parent, stem)
            with open(draft, "xb") as file, in_use(draft):
                _copy_permissions(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
                file.close()
                os.replace(draft, target)
            sync_folder(target.parent)
    finally:
        if os.path.exists(draft):
            draft.unlink()


@contextmanager
def atomic_writes(contents: Iterable[tuple[Path, bytes]]) -> Iterator[None]:
    """Write drafts of any number of files, which replace them once the block has ended well."""
    folders: dict[Path, Path] = {}  # the drafts' folder within each target's
    drafts, streams = {}, {}
    with ExitStack() as stack:
        for path, content in contents:
            if is_stream(path):
                streams[path] = content
                continue
            check_writable(path)
            target = Path(os.path.realpath(path))
            if target.parent not in folders:
                folders[target.parent] = stack.enter_context(_draft_folder(target.parent))
            drafts[target] = draft = folders[target.parent] / target.name
            with _named_errors(path, draft), open(draft, "wb") as file:
                _copy_permissions(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, content in streams.items():  # Last, since they cannot be taken back.
            with atomic_write(path) as stream:
                stream.write(content)
        yield
        for target, draft in drafts.items():
            os.replace(draft, target)
    for folder in folders:
        sync_folder(folder)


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
        with suppress(OSError), unused(draft):
            has_begun = any(draft.iterdir()) if draft.is_dir() else draft.stat().st_size
            if not stem or has_begun or time.time() - draft.stat().st_mtime > 60:
                shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    remove_drafts(parent, "files")
    folder = parent / _DRAFT.format("files" + secrets.token_hex(8))
    with _named_errors(parent, folder):
        folder.mkdir()
    try:
        with in_use(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _copy_permissions(target: Path, draft: Path) -> None:
    if target.exists():
        shutil.copymode(target, draft)


@contextmanager
def _named_errors(path: str | os.PathLike[str], draft: Path) -> Iterator[None]:
    """A failure names the user's file, and not its draft."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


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
