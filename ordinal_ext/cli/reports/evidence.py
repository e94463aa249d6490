"""What `predict` says of the rows within bags: tables of them, and heat maps."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from ordinal_ext.cli.reports.predictions import BagPredictions, data_frame
from ordinal_ext.cli.tables.examples import Examples
from ordinal_ext.data.feature_files import read_coords
from ordinal_ext.data.images import Photos

_LONGEST_NAME = 200  # bytes
# What some file system forbids, or what would hide a file or pass for an option.
_UNSAFE = re.compile(r'^[.-]|[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]')

ByBag = Sequence[NDArray[Any]]
Places = Sequence[NDArray[Any] | None]


def row_table(examples: Examples, tasks: list[Any], name: str, values: ByBag) -> pd.DataFrame:
    """A line for each row of each bag, and each task."""
    lengths = np.array([bag.size // len(tasks) for bag in values])
    columns = {
        "bag": np.array(_bag_ids(examples), dtype=object).repeat(lengths * len(tasks)),
        "row": np.concatenate([np.arange(length) for length in lengths]).repeat(len(tasks)),
        "class": np.tile(tasks, lengths.sum()),
        name: np.concatenate([bag.ravel() for bag in values]),
    }
    return data_frame(columns)


def instance_table(
    examples: Examples, tasks: list[Any], scores: ByBag, places: Places
) -> pd.DataFrame:
    table = row_table(examples, tasks, "score", scores)
    if all(each is None for each in places):
        return table
    filled = [
        np.full((bag.size // len(tasks), 2), "", dtype=object) if each is None else each
        for each, bag in zip(places, scores, strict=True)
    ]
    x, y = np.concatenate(filled).repeat(len(tasks), axis=0).T
    return table.join(data_frame({"x": x, "y": y}))


def find_places(examples: Examples, scores: ByBag, *, are_photos: bool) -> Places:
    """Each bag's `[rows, 2]`: the column and line of a photo's map, or a file's coordinates."""
    if are_photos:
        return [np.indices(bag.shape[:2]).reshape(2, -1)[::-1].T for bag in scores]
    if files := examples.files:
        return [read_coords(file, len(bag)) for file, bag in zip(files, scores, strict=True)]
    return [None] * len(scores)


def heat_map_files(folder: Path, examples: Examples) -> list[Path]:
    """A file for each bag, named after it. No id can leave the folder, or take another's name."""
    names = _bag_ids(examples)
    if examples.files:
        paths = [Path(os.path.abspath(path)) for path in examples.files]
        names = [path.stem for path in paths]
        if len(set(names)) < len(names):
            root = os.path.commonpath([path.parent for path in paths])
            names = [str(path.relative_to(root).with_suffix("")) for path in paths]
    stems = [_UNSAFE.sub("_", n).encode()[-_LONGEST_NAME:].decode(errors="ignore") for n in names]
    owners: dict[str, int] = {}
    for index in sorted(range(len(names)), key=lambda index: stems[index] != names[index]):
        owners.setdefault(_file_key(stems[index]), index)
    for index in range(len(names)):
        while owners.setdefault(_file_key(stems[index]), index) != index:
            stems[index] += f"-{index + 1}"
    return [folder / f"{stem}.png" for stem in stems]


def draw_heat_maps(
    examples: Examples,
    predictions: BagPredictions,
    scores: ByBag,
    places: Places,
    photos: Photos | None,
) -> Iterator[bytes]:
    """With many classes, a bag's map is that of the class predicted."""
    from ordinal_ext.cli.reports import heatmaps  # matplotlib is slow to import

    tasks, files, maps = predictions.tasks, examples.files, []
    margins = {task: predictions.of_task("margin", task) for task in tasks}
    bags = zip(_bag_ids(examples), predictions["prediction"].tolist(), scores, strict=True)
    for index, (name, label, values) in enumerate(bags):
        task = label if len(tasks) > 1 else tasks[0]
        maps.append(
            heatmaps.HeatMap(
                name=files[index].name if files else name,
                caption=f"predicted {label}, margin {margins[task][index]:+.2f}",
                legend=f"score for {task}",
                scores=values[..., tasks.index(task)] if len(tasks) > 1 else values,
                coords=places[index],
                photo=files[index] if photos else None,
                canvas=photos.size if photos else (),
                levels=photos.levels if photos else None,
            )
        )
    scale = heatmaps.Scale.of(maps)
    for heat_map in tqdm(maps, "heat maps", leave=False, disable=None):
        yield heatmaps.draw(heat_map, scale)


def _file_key(stem: str) -> str:
    """Names that share it are one file on macOS or Windows."""
    return unicodedata.normalize("NFC", stem).casefold()


def _bag_ids(examples: Examples) -> list[str]:
    return examples.ids.get("bag") or examples.ids["path"]
