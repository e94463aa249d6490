"""Tells a column of ids from a feature. As a feature, an id can give the label away."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_OWNERS = "patient|subject|case|sample|slide|image|record|user|customer"
_ID_NAME = re.compile(rf"(?i:(^|[\W_]|{_OWNERS})(uu)?id$|^id[\W_])|[a-z](Id|ID)$")
_LEAST_ROWS = 10  # Fewer could be sorted, or leave no gaps, by chance.


def is_named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def are_distinct_integers(values: NDArray[Any]) -> bool:
    are_whole = (np.isfinite(values) & (values == np.floor(values))).all()
    return bool(are_whole) and len(pd.unique(values)) == len(values)


def holds_ids(values: NDArray[Any], name: str) -> bool:
    """Distinct whole numbers that are named like an id, are sorted or leave no gaps."""
    if not (are_distinct_integers(values[:100]) and are_distinct_integers(values)):
        return False
    if is_named_like_an_id(name):
        return True
    steps = np.diff(values)
    counts_rows = (steps > 0).all() or (steps < 0).all() or np.ptp(values) < len(values)
    return bool(counts_rows) and len(values) >= _LEAST_ROWS
