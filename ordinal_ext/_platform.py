"""What differs between Linux, macOS and Windows. Its native twin is csrc/common/platform.h."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# What a shell gives a program that SIGINT or SIGPIPE ends. Windows has no SIGPIPE.
INTERRUPTED = 128 + signal.SIGINT
BROKEN_PIPE = 128 + 13

if sys.platform == "win32":
    # Windows renames no file that is open, and opens no folder. So age takes the place of a lock.
    _LONGEST_USE = 24 * 3600  # seconds

    @contextmanager
    def in_use(path: Path) -> Iterator[None]:
        yield

    @contextmanager
    def unused(path: Path) -> Iterator[None]:
        if time.time() - path.stat().st_mtime < _LONGEST_USE:
            raise BlockingIOError(f"{path} may be in use")
        yield

    def sync_folder(folder: Path) -> None:
        pass

else:
    import fcntl

    @contextmanager
    def in_use(path: Path) -> Iterator[None]:
        """Marks a file or folder until the block ends, or the process dies."""
        with _descriptor(path) as descriptor:
            with suppress(OSError):  # Not every file system has locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    @contextmanager
    def unused(path: Path) -> Iterator[None]:
        """Raises OSError unless it is certain that no process has `path` `in_use`."""
        with _descriptor(path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield

    def sync_folder(folder: Path) -> None:
        """Makes the renames in `folder` outlast a loss of power, where its file system can."""
        with suppress(OSError), _descriptor(folder) as descriptor:
            os.fsync(descriptor)

    @contextmanager
    def _descriptor(path: Path) -> Iterator[int]:
        # NFS locks only a file that is open for writing.
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
