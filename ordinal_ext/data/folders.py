"""The photos, or `.npy` bags, under a folder."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ordinal_ext.data.messages import quote, warn

_LEADING_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?")


def is_npy_name(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".npy"


def leading_number(name: str) -> float | None:
    """The number that starts a subfolder's name, which places its grade in the order."""
    match = _LEADING_NUMBER.match(name)
    return float(match[0].replace(",", ".")) if match else None


def find_files(folder: Path, is_wanted: Callable[[Path], bool], kind: str) -> list[Path]:
    """The wanted files at any depth, in the same order on every machine. Others are counted."""
    found: list[Path] = []
    skipped: list[Path] = []
    for path in _walk(folder, ancestors=()):
        hidden = any(map(_is_hidden, path.relative_to(folder).parts))
        (found if is_wanted(path) and not hidden else skipped).append(path)
    if not found:
        raise ValueError(f"{folder}: there are no {kind} in this folder; check the path")
    if skipped:
        count = "1 file that is" if len(skipped) == 1 else f"{len(skipped):,} files that are"
        example = quote(skipped[0].relative_to(folder))
        warn(folder, f"skipped {count} hidden or not {kind}, such as {example}")
    return found


def locate_files(folder: Path, names: Sequence[str], where: Callable[[int], str]) -> list[Path]:
    """The files that a table lists, even if it was written on Windows or macOS."""
    files = []
    for row, name in enumerate(names):
        forms = (unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))
        found = [folder / form for form in (name, *forms) if os.path.isfile(folder / form)]
        if not found:
            raise ValueError(
                f"{where(row)}: there is no file {name!r}; give its path from the table's folder"
            )
        files.append(found[0])
    return files


def subfolder_names(folder: Path, files: list[Path]) -> list[str]:
    """For each file, the name of the subfolder of `folder` that holds it."""
    names = []
    for path in files:
        name, *rest = path.relative_to(folder).parts
        if not rest:
            raise ValueError(f"{path}: this file has no label; move it into its label's subfolder")
        names.append(name)
    subfolders = {path.name for path in folder.iterdir() if path.is_dir()}
    for name in sorted(subfolders.difference(names)):
        if not _is_hidden(name):
            warn(folder / name, "skipped, as it holds nothing to read")
    return [name.strip() for name in names]


def _is_hidden(name: str) -> bool:
    # macOS and Jupyter leave copies of photos, or stubs named like them, in such places.
    return name.startswith(".") or name == "__MACOSX"


def _walk(folder: Path, ancestors: tuple[str, ...]) -> Iterator[Path]:
    """Follows links, except those that lead back up the tree."""
    real = os.path.realpath(folder)
    if real not in ancestors:
        for path in sorted(folder.iterdir(), key=_natural_key):
            yield from _walk(path, (*ancestors, real)) if path.is_dir() else [path]


def _natural_key(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name
