"""The photos, or feature files, under a folder or named by a table."""

import glob
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from ordinal_ext.data.feature_files import is_feature_file
from ordinal_ext.data.images import is_image_name, refuse_other_format
from ordinal_ext.data.messages import quote, quote_all, warn

_KINDS = {"images": is_image_name, "feature files": is_feature_file}
_SLIDE_SUFFIX = re.compile(r"\.(svs|ndpi|mrxs|scn|vsi|czi|bif|isyntax|tiff?)$", re.IGNORECASE)
_LEADING_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?")


def leading_number(name: str) -> float | None:
    """The number that starts a subfolder's name, which places its grade in the order."""
    match = _LEADING_NUMBER.match(name)
    return float(match[0].replace(",", ".")) if match else None


def find_files(folder: Path, prefer_features: bool, *, training: bool) -> list[Path]:
    """The files of one kind at any depth, in the same order on every machine."""
    paths = list(_walk(folder, ancestors=()))
    visible = [path for path in paths if not any(map(_is_hidden, path.relative_to(folder).parts))]
    kinds = list(_KINDS)[:: -1 if prefer_features else 1]
    counts = {kind: sum(map(_KINDS[kind], visible)) for kind in kinds}
    if training and 2 * min(counts.values()) > max(counts.values()):
        fault = "it holds both images and feature files; list those to train on in a table"
        raise ValueError(f"{folder}: {fault}, with --path")
    kind = max(kinds, key=counts.__getitem__) if training or not counts[kinds[0]] else kinds[0]
    if kind == "images" or not counts[kind]:
        for path in visible:
            refuse_other_format(path)
    if not counts[kind]:
        fault = f"there are no {kinds[0]} in this folder, and no {kinds[1]}; check the path"
        raise ValueError(f"{folder}: {fault}")
    found = dict.fromkeys(filter(_KINDS[kind], visible))
    skipped = [path for path in paths if path not in found]
    if skipped:
        count = "1 file that is" if len(skipped) == 1 else f"{len(skipped):,} files that are"
        example = quote(skipped[0].relative_to(folder))
        warn(folder, f"skipped {count} hidden or not {kind}, such as {example}")
    return list(found)


def locate_files(folder: Path, names: Sequence[str], where: Callable[[int], str]) -> list[Path]:
    """The files that a table lists, even if it was written on Windows or macOS.

    A name may lack its extension, or have that of the slide whose features the file holds.
    """
    files, by_stem = [], cache(_files_by_stem)
    for row, name in enumerate(names):
        forms = (unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))
        paths = [folder / form for form in (name, *forms)]
        found = [path for path in paths if os.path.isfile(path)][:1]
        for path in paths:
            found = found or by_stem(path.parent).get(path.name, [])
            if not found and (stem := _SLIDE_SUFFIX.sub("", path.name)) != path.name:
                found = [*filter(is_feature_file, by_stem(path.parent).get(stem, []))]
        if not found:
            for path in folder.glob(glob.escape(name) + ".*") if name[0] != "/" else ():
                refuse_other_format(path)
            advice = "correct the name, or give the files' folder with --root"
            raise ValueError(f"{where(row)}: there is no file {name!r} in {folder}; {advice}")
        if len(found) > 1:
            fault = f"matches {quote_all(path.name for path in found)}; add its extension"
            raise ValueError(f"{where(row)}: {quote(name)} {fault}")
        files += found
    return files


def refuse_repeats(files: Sequence[Path], place: object, title: Callable[[int], str]) -> None:
    """One file under two names, or on two lines, would stand on both sides of a split."""
    first_rows: dict[object, int] = {}
    for row, path in enumerate(files):
        status = path.stat()
        identity = (status.st_dev, status.st_ino or os.path.realpath(path))
        if (first := first_rows.setdefault(identity, row)) != row:
            fault = f"{title(first)} and {title(row)} are the same file, {quote(path.name)}"
            raise ValueError(f"{place}: {fault}; keep one of them")


def _files_by_stem(folder: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()) if os.path.isdir(folder) else ():
        if is_image_name(path) or is_feature_file(path):
            files.setdefault(path.stem, []).append(path)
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
