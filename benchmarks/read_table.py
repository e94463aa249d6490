"""Reads a table of 200,000 × 50 numbers for training, beside `pandas.read_csv`."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from ordinal_ext.cli.tables.columns import Request
from ordinal_ext.cli.tables.examples import Source, read_for_training
from ordinal_ext.data.encoding import Origin, read_columns

DISTINCT_ROWS = 10_000  # Writing every row afresh would take longer than the benchmark.


def read(source: Source) -> None:
    """The file to a data frame, and each of its cells to a checked number."""
    frame = read_for_training(source).inputs
    read_columns(frame, [None] * frame.shape[1], Origin(frame, "X"))


def build(path: Path, rows: int, decimals: int) -> harness.Case:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(DISTINCT_ROWS, 50)).round(decimals)).add_prefix("x")
    table["grade"] = rng.integers(5, size=DISTINCT_ROWS)
    header, body = table.to_csv(index=False).split("\n", 1)
    path.write_text(f"{header}\n{body * (rows // DISTINCT_ROWS)}")
    source = Source(path, holds_bags=False, request=Request(label="grade"))
    return harness.Case(
        {
            harness.OURS: partial(read, source),
            "pandas.read_csv": partial(pd.read_csv, path),
        }
    )


def main() -> None:
    parser = harness.parser(__doc__, any_device=False)
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()
    if pd.__version__ >= "3.1":  # Its reader then uses threads.
        pd.set_option("mode.max_threads", options.threads)
    with tempfile.TemporaryDirectory() as folder:
        case = partial(build, Path(folder, "table.csv"), options.rows)
        harness.run({("CSV", f"{n} decimals"): partial(case, n) for n in (4, 17)}, options)


if __name__ == "__main__":
    main()
