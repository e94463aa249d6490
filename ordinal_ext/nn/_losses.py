"""The losses as modules, which can also span the rows of several processes."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ordinal_ext.nn._gather import SharedGroup, gather_rows
from ordinal_ext.ops import cnnpor_loss, pos_at_top_loss
from ordinal_ext.ops._rows import (
    as_int64,
    check_floating,
    check_integral,
    check_same_shape,
    loss_dtype,
)
from ordinal_ext.ops.rank_hinge import adjacent_rank_hinge, hinge_options


class _Loss(nn.Module):
    """With a `process_group`, every process returns the loss of all processes' rows together.

    The gradients that DDP averages then equal those of one process on the whole batch. Every
    process of the group must make each call, if need be with no rows.
    """

    _OPTIONS: tuple[str, ...]

    def __init__(self, process_group: "dist.ProcessGroup | None") -> None:
        super().__init__()
        self.process_group = process_group

    @property
    def process_group(self) -> "dist.ProcessGroup | None":
        return None if self._group is None else self._group.find()

    @process_group.setter
    def process_group(self, group: "dist.ProcessGroup | None") -> None:
        self._group = None if group is None else SharedGroup.of(group)

    def _gather(self, rows: Sequence[Tensor]) -> Sequence[Tensor]:
        return rows if self._group is None else gather_rows(rows, self._group.require())

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._OPTIONS}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._options().items())


class AdjacentRankHingeLoss(_Loss):
    """`adjacent_rank_hinge`. With a `process_group`, pairs span the rows of every process."""

    _OPTIONS = ("num_ranks", "margin", "pairs", "reduction", "bridge_gaps", "ignore_index")

    def __init__(
        self,
        num_ranks: int,
        *,
        margin: float = 1.0,
        pairs: str = "all",
        reduction: str = "mean",
        bridge_gaps: bool = False,
        ignore_index: int = -100,
        process_group: "dist.ProcessGroup | None" = None,
    ) -> None:
        super().__init__(process_group)
        self.num_ranks = num_ranks
        self.margin = margin
        self.pairs = pairs
        self.reduction = reduction
        self.bridge_gaps = bridge_gaps
        self.ignore_index = ignore_index

    def forward(self, scores: Tensor, ranks: Tensor) -> Tensor:
        if self._group is not None:
            # Once flattened and converted, the op could no longer tell that these were wrong.
            check_floating("scores", scores)
            check_integral("ranks", ranks)
            check_same_shape("ranks", ranks, "scores", scores)
            rows = scores.flatten().to(loss_dtype(scores)), as_int64(ranks.flatten())
            scores, ranks = self._gather(rows)
        return adjacent_rank_hinge(scores, ranks, **self._options())


class CNNPORLoss(_Loss):
    """`cnnpor_loss`. With a `process_group`, both terms span the rows of every process.

    `class_weight` is a buffer, so it moves and is saved with the module. `paired` may be given
    once, here, or with each call.
    """

    _OPTIONS = ("C", "margin", "pairs", "reduction", "bridge_gaps", "ignore_index")
    class_weight: Tensor | None
    paired: Tensor | None

    def __init__(
        self,
        *,
        C: float = 1.0,
        margin: float = 1.0,
        pairs: str = "all",
        reduction: str = "mean",
        bridge_gaps: bool = False,
        class_weight: Tensor | Sequence[float] | None = None,
        paired: Tensor | None = None,
        ignore_index: int = -100,
        process_group: "dist.ProcessGroup | None" = None,
    ) -> None:
        super().__init__(process_group)
        self.C = C
        self.margin = margin
        self.pairs = pairs
        self.reduction = reduction
        self.bridge_gaps = bridge_gaps
        self.ignore_index = ignore_index
        if class_weight is not None and not isinstance(class_weight, Tensor):
            class_weight = torch.tensor(class_weight, dtype=torch.get_default_dtype())
        self.register_buffer("class_weight", class_weight)
        self.register_buffer("paired", paired, persistent=False)

    def forward(
        self,
        logits: Tensor,
        scores: Tensor,
        ranks: Tensor,
        paired: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        paired = self.paired if paired is None else paired
        options = hinge_options(
            self.margin, self.pairs, self.reduction, self.bridge_gaps, self.ignore_index
        )
        gather = None if self._group is None else self._gather
        return cnnpor_loss.loss_of_rows(
            logits, scores, ranks, self.class_weight, sample_weight, paired, self.C, options, gather
        )


class PosAtTopLoss(_Loss):
    """`pos_at_top_loss`. With a `process_group`, θ spans the rows of every process."""

    _OPTIONS = ("margin", "top_k", "reduction", "ignore_index")

    def __init__(
        self,
        *,
        margin: float = 1.0,
        top_k: int = 1,
        reduction: str = "mean",
        ignore_index: int = -100,
        process_group: "dist.ProcessGroup | None" = None,
    ) -> None:
        super().__init__(process_group)
        self.margin = margin
        self.top_k = top_k
        self.reduction = reduction
        self.ignore_index = ignore_index

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        options = self._options()
        if self._group is not None:
            rows = pos_at_top_loss.row_terms(scores, labels, self.ignore_index)
            scores, labels = self._gather(rows)
            options["ignore_index"] = 0  # the labels are now signs
        return pos_at_top_loss.pos_at_top_loss(scores, labels, **options)
