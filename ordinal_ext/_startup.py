"""Ctrl-C while the command imports torch, which takes seconds and comes before its `main`."""

import os
import signal
import sys
from itertools import pairwise

from ordinal_ext._platform import INTERRUPTED


def _interrupted(*_: object) -> None:
    # An exception would surface from the middle of an import, as a traceback or another error.
    os.write(2, b"ordinal-ext: interrupted\n")
    os._exit(INTERRUPTED)


def end() -> None:
    """From now on, Ctrl-C raises KeyboardInterrupt, so that the command can tidy up."""
    if signal.getsignal(signal.SIGINT) is _interrupted:
        signal.signal(signal.SIGINT, signal.default_int_handler)


_is_command = os.path.basename(sys.argv[0]) == "ordinal-ext" or (
    sys.argv[0] == "-m" and ("-m", __package__) in pairwise(sys.orig_argv)
)
if _is_command and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _interrupted)
