"""From classes to ranking tasks. Two classes make one task, and more make one for each.

`positive` says which of two sorted classes is ranked on top: the "first" or the "last".
"""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ordinal_ext.data import labels
from ordinal_ext.data.labels import Labels

_SELF_EVIDENT = {("false", "true"), ("no", "yes"), ("negative", "positive")}


def choose_positive(classes: Labels, pos_label: Any) -> str:
    listed = classes.tolist()
    if pos_label is not None and len(listed) > 2:
        raise ValueError(
            f"pos_label is for two classes, but there are {len(listed)}, and each is ranked "
            "against the rest; leave it out"
        )
    if pos_label is not None and pos_label not in listed:
        raise ValueError(f"pos_label must be {listed[0]!r} or {listed[1]!r}, not {pos_label!r}")
    return "first" if pos_label == listed[0] else "last"


def check_positive_was_meant(classes: Labels, positive: str, pos_label: Any) -> None:
    """A promise about the class that merely sorts last could bound the missed cancers instead."""
    if len(classes) > 2 or positive == "first":
        return
    first, last = classes.tolist()
    words = str(first).casefold(), str(last).casefold()
    is_evident = not isinstance(last, str) or words in _SELF_EVIDENT or words == ("0", "1")
    if pos_label != last and (pos_label is not None or not is_evident):
        raise ValueError(
            f"the model's alarm is for {last!r}, only because that sorts after {first!r}; confirm "
            f"it with pos_label={last!r}, or fit again with pos_label={first!r} (--pos-label)"
        )


def negative_first(classes: Labels, positive: str) -> Labels:
    return classes[::-1] if positive == "first" else classes


def codes(y: Any, count: int, classes: Labels, positive: str, name: str = "y") -> Tensor:
    """Each bag's class by number. Of two, the positive is 1 whatever its name."""
    checked, known = labels.check_labels(y, count, name), negative_first(classes, positive)
    return torch.from_numpy(labels.positions(checked, known, "class", name))


def positives(codes: Tensor, num_classes: int) -> Tensor:
    """`[bags, tasks]`."""
    return codes[:, None] == (torch.tensor([1]) if num_classes == 2 else torch.arange(num_classes))


def squeeze(values: NDArray[Any]) -> NDArray[Any]:
    """One task has no axis."""
    return values[:, 0] if values.shape[1] == 1 else values
