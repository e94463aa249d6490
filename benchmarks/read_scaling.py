"""How the time and memory of reading grow with the data, in each format."""

import json
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.datasets import dump_svmlight_file

from benchmarks import harness
from ordinal_ext.cli.tables.columns import Request
from ordinal_ext.cli.tables.examples import Source, read_for_training
from ordinal_ext.data.images import Photos
from ordinal_ext.data.schema import ReadOptions, Schema

Read = Callable[[], object]


def table(rows: int) -> pd.DataFrame:
    """Ten columns of numbers with missing values, one of categories, an id and a label."""
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(rows, 10)).round(4)).add_prefix("x")
    return numbers.mask(numbers > 2).assign(
        word=rng.choice(list("abcde"), rows), id=np.arange(rows), label=np.arange(rows) % 5
    )


def read(path: Path, /, **columns: str) -> None:
    """From the file to the numbers that a network takes."""
    holds_bags = bool({"bag", "path"} & columns.keys())
    examples = read_for_training(Source(path, holds_bags, Request(label="label", **columns)))
    if holds_bags:
        for _ in Schema.learn(examples.inputs, ReadOptions(bags_only=True))[1].examples():
            pass
    else:
        Schema.learn(examples.inputs, ReadOptions())


def saved_table(writer: str, name: str, folder: Path, rows: int) -> Read:
    getattr(table(rows), writer)(folder / name, index=False)
    return partial(read, folder / name, id="id")


def arff(folder: Path, rows: int) -> Read:
    frame = table(rows)
    kinds = {name: "{a,b,c,d,e}" if name == "word" else "numeric" for name in frame}
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in kinds.items())
    body = frame.to_csv(index=False, header=False, na_rep="?")
    (folder / "t.arff").write_text(f"@relation t\n{header}@data\n{body}")
    return partial(read, folder / "t.arff", id="id")


def libsvm(folder: Path, rows: int) -> Read:
    frame = table(rows)
    dump_svmlight_file(frame.iloc[:, :10].fillna(0), frame["label"], str(folder / "t.svm"))
    return partial(read, folder / "t.svm")


def bags_in_a_table(folder: Path, rows: int) -> Read:
    bag = np.arange(rows) // 20
    table(rows).assign(id=bag, label=bag % 2).to_csv(folder / "t.csv", index=False)
    return partial(read, folder / "t.csv", bag="id")


def slides(folder: Path, count: int) -> Read:
    for slide in range(count):
        with h5py.File(folder / f"{slide}.h5", "w") as file:
            file["features"] = np.ones((500, 512), np.float32)
    sheet = pd.DataFrame({"slide": range(count), "label": np.arange(count) % 2})
    sheet.to_csv(folder / "t.csv", index=False)
    return partial(read, folder / "t.csv", path="slide")


def deep_photos(folder: Path, count: int) -> Read:
    pixels = np.random.default_rng(0).integers(4096, size=(256, 256), dtype=np.uint16)
    paths = [folder / f"{number}.tif" for number in range(count)]
    for path in paths:
        Image.fromarray(pixels).save(path)

    def decode() -> None:
        photos = Photos(paths, (64, 64), Schema.learn(paths, ReadOptions())[0].levels)
        for index in range(count):
            photos[index]

    return decode


CASES: dict[str, tuple[Callable[[Path, int], Read], int]] = {
    "CSV, rows": (partial(saved_table, "to_csv", "t.csv"), 20_000),
    "Parquet, rows": (partial(saved_table, "to_parquet", "t.parquet"), 20_000),
    "workbook, rows": (partial(saved_table, "to_excel", "t.xlsx"), 2_000),
    "ARFF, rows": (arff, 5_000),
    "LIBSVM, rows": (libsvm, 5_000),
    "bags in a CSV, rows": (bags_in_a_table, 20_000),
    "HDF5, slides of 1 MB": (slides, 30),
    "16-bit TIFF, photos": (deep_photos, 100),
}


def measure(build: Callable[[Path, int], Read], size: int, rounds: int) -> dict[str, float | None]:
    with tempfile.TemporaryDirectory() as folder:
        work, seconds = build(Path(folder), size), []
        for _ in range(rounds):
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
        peak = harness.peak_megabytes(work, torch.device("cpu"))
    return {"size": size, "seconds": round(min(seconds), 3), "peak_mb": peak and round(peak, 1)}


def main() -> None:
    options = harness.parser(__doc__, any_device=False).parse_args()
    warnings.simplefilter("ignore")
    cases = {}
    for name, (build, usual) in CASES.items():
        cases[name] = [measure(build, size, options.rounds) for size in (usual, 10 * usual)]
        print(name, *cases[name], sep="\n  ", flush=True)
    if options.json:
        results = {"benchmark": "read_scaling", "machine": harness.machine(), "cases": cases}
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
