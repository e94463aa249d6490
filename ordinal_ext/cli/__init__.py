"""The `ordinal-ext` command: runs a subcommand, and turns its failures into one line."""

import importlib
import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from ordinal_ext import _platform, _startup
from ordinal_ext.cli.arguments import parse_arguments
from ordinal_ext.cli.processes import process_rank

__all__ = ["main"]

_BAD_INPUT = 2
_TRAIN_EXTRA = {"sklearn", "pandas", "PIL", "safetensors", "matplotlib", "tqdm"}
_TRAIN_EXTRA |= {"scipy", "chardet", "clevercsv", "tifffile", "imagecodecs"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with _plain_warnings():
            status = _run(**vars(parse_arguments(sys.argv[1:] if argv is None else argv)))
            sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        _report("interrupted")
        return _platform.INTERRUPTED
    except BrokenPipeError:  # The reader has seen enough, as with `| head`.
        _discard_unwritten_output()
        return _platform.BROKEN_PIPE
    except (ValueError, OSError, ImportError, MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _is_out_of_memory(error):
            raise
        _discard_unwritten_output()
        _report(f"error: {_explain(error)}")
        return _BAD_INPUT


def _run(command: str, **options: Any) -> int:
    # Imported late, so that --help and doctor need only the core install.
    run = importlib.import_module(f"{__name__}.commands.{command}").run
    if "data" in options:
        options = importlib.import_module(f"{__name__}.commands.models").plain_values(options)
    _startup.end()
    return run(**options) or 0


def _discard_unwritten_output() -> None:
    """Python would otherwise try again at exit, and print that failure too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explain(error: Exception) -> str:
    if isinstance(error, ImportError) and (error.name or "").split(".")[0] in _TRAIN_EXTRA:
        return f"this command needs {error.name}; run: pip install 'ordinal-ext[train]'"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if _is_out_of_memory(error):
        size = re.search(r"\d[\d.,e+]* ?(bytes|[KMGTPE]i?B)|sizes=\[.*?\]", str(error))
        wanted = f" for {size[0]}" if size else ""
        return f"out of memory{wanted}; use a smaller batch, a smaller model or less data"
    return str(error)


def _is_out_of_memory(error: Exception) -> bool:
    # On the CPU, torch has no error type of its own for this.
    on_cpu = re.search("allocate memory|size calculation overflowed", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(on_cpu)


def _report(message: str) -> None:
    process = f" (process {process_rank()})" if process_rank() else ""
    print(f"ordinal-ext{process}: {' '.join(message.splitlines())}", file=sys.stderr)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Show each warning once, as one line.

    A terminal gets it at once. A pipe or a log gets it after success, so that a script finds a
    failed command's error as the only line.
    """
    seen: dict[str, None] = {}
    at_once = sys.stderr.isatty()

    def note(message: Warning | str, *_: object) -> None:
        text = f"warning: {message}"
        if text not in seen and process_rank() == 0:
            seen[text] = None
            if at_once:
                _report(text)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = note  # type: ignore[assignment]
        yield
    for text in () if at_once else seen:
        _report(text)
