"""What `predict` says of the rows within bags: tables of them, and heat maps."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ordinal_ext.cli.output import write_files
from ordinal_ext.cli.predictions import BagPredictions, Columns
from ordinal_ext.data.examples import Examples
from ordinal_ext.data.feature_files import read_coords
from ordinal_ext.training import ConvMPT

_LONGEST_NAME = 200  # bytes

ByBag = Sequence[NDArray[Any]]


def row_columns(model: ConvMPT, examples: Examples, name: str, values: ByBag) -> Columns:
    """A line for each row of each bag, and each task."""
    tasks = model.positive_classes_.tolist()
    lengths = np.array([bag.size // len(tasks) for bag in values])
    return {
        "bag": np.array(_bag_ids(examples), dtype=object).repeat(lengths * len(tasks)),
        "row": np.concatenate([np.arange(length) for length in lengths]).repeat(len(tasks)),
        "class": np.tile(tasks, lengths.sum()),
        name: np.concatenate([bag.ravel() for bag in values]),
    }


def instance_columns(model: ConvMPT, examples: Examples, scores: ByBag) -> Columns:
    columns = row_columns(model, examples, "score", scores)
    places, tasks = list(_places(model, examples, scores)), len(model.positive_classes_)
    if all(each is None for each in places):
        return columns
    filled = [
        np.full((bag.size // tasks, 2), "", dtype=object) if each is None else each
        for each, bag in zip(places, scores, strict=True)
    ]
    x, y = np.concatenate(filled).repeat(tasks, axis=0).T
    return columns | {"x": x, "y": y}


def heat_map_files(folder: Path, examples: Examples) -> list[Path]:
    """A file for each bag, named after it. No id can leave the folder, or take another's file."""
    names = _bag_ids(examples)
    if examples.files:
        paths = [Path(os.path.abspath(path)) for path in examples.files]
        names = [path.stem for path in paths]
        if len(set(names)) < len(names):
            root = os.path.commonpath([path.parent for path in paths])
            names = [str(path.relative_to(root).with_suffix("")) for path in paths]
    files: dict[str, Path] = {}
    for name in names:
        stem = re.sub(r"^[.-]|[^\w.-]", "_", name).encode()[-_LONGEST_NAME:].decode(errors="ignore")
        while stem.casefold() in files:
            stem += f"-{len(files) + 1}"
        files[stem.casefold()] = folder / f"{stem}.png"
    return list(files.values())


def write_heat_maps(
    files: Sequence[Path],
    model: ConvMPT,
    examples: Examples,
    predictions: BagPredictions,
    scores: ByBag,
) -> None:
    """With many classes, a bag's map is that of the class predicted."""
    from ordinal_ext.cli import heatmaps  # matplotlib is slow to import

    tasks, are_photos, maps = list(predictions.margins), model.inputs_.kind == "photos", []
    bags = zip(_bag_ids(examples), scores, _places(model, examples, scores), strict=True)
    for index, (name, values, places) in enumerate(bags):
        label = predictions.labels.item(index)
        task = label if len(tasks) > 1 else tasks[0]
        maps.append(
            heatmaps.HeatMap(
                name=examples.files[index].name if examples.files else name,
                verdict=f"predicted {label}, margin {predictions.margins[task][index]:+.2f}",
                legend=f"score for {task}",
                scores=values[..., tasks.index(task)] if len(tasks) > 1 else values,
                coords=places,
                photo=examples.files[index] if are_photos else None,
                canvas=model.inputs_.shape[1:],
                levels=model.inputs_.levels,
            )
        )
    scale = heatmaps.Scale.of(maps)
    files[0].parent.mkdir(exist_ok=True)
    for file, heat_map in zip(
        files, tqdm(maps, "heat maps", leave=False, disable=None), strict=True
    ):
        write_files({file: heatmaps.draw(heat_map, scale)})


def _bag_ids(examples: Examples) -> list[str]:
    return examples.ids.get("bag") or examples.ids["path"]


def _places(model: ConvMPT, examples: Examples, scores: ByBag) -> Iterator[NDArray[Any] | None]:
    """Each bag's `[rows, 2]`: the column and line of a photo's map, or a file's coordinates."""
    files = examples.files
    for index, bag in enumerate(scores):
        if model.inputs_.kind == "photos":
            yield np.indices(bag.shape[:2]).reshape(2, -1)[::-1].T
        else:
            yield read_coords(files[index], len(bag)) if files else None
