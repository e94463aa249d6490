"""Reads a table of 200,000 × 50 numbers for training, beside `pandas.read_csv`."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from ordinal_ext.data.columns import Request
from ordinal_ext.data.examples import Source, read_for_training


def tables(rows: int) -> Iterator[tuple[str, pd.DataFrame]]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 50))).add_prefix("x")
    table["grade"] = rng.integers(5, size=rows)
    yield "4 decimals", table.round(4)
    yield "17 digits", table


def main() -> None:
    parser = harness.parser(__doc__, any_device=False)
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()
    cases = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        source = Source(path, holds_bags=False, request=Request(label="grade"))
        for name, table in tables(options.rows):
            lines = (",".join(map(str, row)) + "\n" for row in table.itertuples(index=False))
            path.write_text(",".join(table.columns) + "\n" + "".join(lines))
            contenders = {
                harness.OURS: partial(read_for_training, source),
                "pandas.read_csv": partial(pd.read_csv, path),
            }
            cases.append(harness.compare(name, contenders, options))
    harness.report(cases, options)


if __name__ == "__main__":
    main()
