"""Where results go: checked before the work starts, and written all at once or not at all."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.data.atomic import atomic_writes, check_writable, is_stream

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# A spreadsheet may split at any of these, and would then see a formula inside a cell.
_NEEDS_QUOTES = re.compile(r'[,;|\t"\r\n]')
_BLOCK_ROWS = 1 << 14


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path]) -> None:
    """Refuse outputs, given by option, that cannot be written or would replace an input."""
    options_by_target: dict[Path, str] = {}
    existing = {}
    for option, path in outputs.items():
        if path is None:
            continue
        target = Path(os.path.realpath(path))
        if path.is_dir():
            raise ValueError(f"{path}: this is a folder; give {option} a file's name")
        if path.is_file():
            existing[option] = path
        if is_stream(path):
            continue
        check_writable(path)
        if not target.parent.is_dir():
            raise ValueError(f"{path}: its folder does not exist; create it, or change {option}")
        if not os.access(target.parent, os.W_OK):
            raise ValueError(f"{path}: its folder cannot be written to; change {option}")
        if (other := options_by_target.setdefault(target, option)) != option:
            raise ValueError(f"{path}: both {other} and {option} name this file; change one")
    for source in inputs if existing else ():
        for option, path in existing.items():
            if source.exists() and path.samefile(source):
                raise ValueError(f"{path}: this is an input of the command; change {option}")


def check_folder(option: str, folder: Path, files: Sequence[Path], others: Iterable[Path]) -> None:
    """Refuse a folder that cannot be made or filled, or whose `files` are among `others`."""
    taken = {os.path.realpath(path) for path in others}
    for path in (folder, *files):
        if os.path.realpath(path) in taken:
            raise ValueError(f"{path}: the command also reads or writes this; change {option}")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder}: this is a file; give {option} a folder's name")
    for path in files if folder.exists() else [folder]:
        check_outputs({option: path}, [])


def write_results(files: Iterable[tuple[Path, bytes]], printed: str | None = None) -> None:
    """No file is replaced until all of them, and what is to be printed, have been written."""
    closed = None
    with atomic_writes(files):
        try:
            if printed is not None:
                # Unbuffered output can be cut short with no error; print's last write then fails.
                print(printed.removesuffix("\n"), flush=True)
        except BrokenPipeError as error:  # A reader such as `head` has seen enough.
            closed = error
    if closed:
        raise closed


@contextmanager
def new_folder(folder: Path | None) -> Iterator[None]:
    """Make it if it is absent, and remove it again if it stays empty."""
    if folder is None or folder.exists():
        yield
        return
    folder.mkdir()
    try:
        yield
    finally:
        with suppress(OSError):
            folder.rmdir()


def to_csv(table: pd.DataFrame) -> bytes:
    """UTF-8 CSV whose numbers read back exactly, and whose text no spreadsheet will run."""
    text, columns = io.StringIO(), [column.to_numpy() for _, column in table.items()]
    text.write(",".join(_quoted(_as_text(name)) for name in table.columns) + "\n")
    for start in range(0, len(table), _BLOCK_ROWS):
        block = (_cells(column[start : start + _BLOCK_ROWS]) for column in columns)
        text.writelines(",".join(row) + "\n" for row in zip(*block, strict=True))
    return text.getvalue().encode(errors="surrogateescape")


def _cells(values: NDArray[Any]) -> list[str]:
    if values.dtype.kind not in "OU":
        return [str(value) for value in values]
    return [_quoted(_as_text(str(value))) for value in values.tolist()]


def _as_text(cell: str) -> str:
    return "'" + cell if cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell) else cell


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
