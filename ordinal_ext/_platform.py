"""What differs between Linux, macOS and Windows. Its native twin is csrc/common/platform.h."""

import os
import signal
import sys
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

# The exit statuses that a shell gives a program that these signals end. Windows has no SIGPIPE.
INTERRUPTED = 128 + signal.SIGINT
BROKEN_PIPE = 128 + 13


def lock(file: BinaryIO, *, wait: bool) -> None:
    """Marks an open file as in use until it is closed. Raises OSError if that cannot be done.

    Windows needs no mark, as it neither deletes nor renames a file that anyone has open.
    """
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def release(file: BinaryIO) -> None:
    """Lets an open file be renamed or deleted: Windows closes it, and others keep its lock."""
    if sys.platform == "win32":
        file.close()


def sync_folder(folder: str | os.PathLike[str]) -> None:
    """Makes the renames in `folder` outlast a loss of power. Windows cannot open a folder."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
