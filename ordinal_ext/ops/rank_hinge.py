"""The hinge loss over pairs of adjacent ranks."""

from torch import Tensor

from ordinal_ext.ops._arguments import check_choice, check_integer, check_real, check_tensor
from ordinal_ext.ops._gradients import piecewise_linear

_PAIRS, _REDUCTIONS, _BOOLS = ("all", "aligned"), ("mean", "sum"), (False, True)


def adjacent_rank_hinge(
    scores: Tensor,
    ranks: Tensor,
    num_ranks: int,
    *,
    margin: float = 1.0,
    pairs: str = "all",
    reduction: str = "mean",
    bridge_gaps: bool = False,
    ignore_index: int = -100,
) -> Tensor:
    """`max(0, margin + scores[i] - scores[j])`, over pairs with `ranks[j] == ranks[i] + 1`.

    Args:
        scores: Any shape. Half-precision scores give a float32 loss.
        ranks: Integers in `0..num_ranks-1`, or `ignore_index`, in the shape of `scores`.
            `[N, 1]` also goes with `[N]`.
        num_ranks: 1 to 65,536.
        margin: By how much the higher rank's score should exceed the lower's.
        pairs: `"all"` takes every pair, in O(N log N). `"aligned"` pairs the t-th row of a rank
            with the t-th row of the next.
        reduction: `"sum"`, or `"mean"` over the pairs, active or not.
        bridge_gaps: Pair each rank with the next one present in the batch.
        ignore_index: Rows of this rank take no part, and get zero gradient.

    Returns:
        A scalar: 0 if there are no pairs, and NaN if a paired score is not finite.
    """
    check_tensor("scores", scores)
    check_tensor("ranks", ranks)
    return rank_hinge(
        scores,
        ranks,
        check_integer("num_ranks", num_ranks),
        *hinge_options(margin, pairs, reduction, bridge_gaps, ignore_index),
    )[0]


def hinge_options(
    margin: float, pairs: str, reduction: str, bridge_gaps: bool, ignore_index: int
) -> tuple[float, bool, bool, bool, int]:
    """The options, checked, as the ops take them."""
    # A small call feels each function that it enters, so the usual types pass without any.
    if not (
        type(margin) is float
        and pairs in _PAIRS
        and reduction in _REDUCTIONS
        and type(bridge_gaps) is bool
        and type(ignore_index) is int
        and -(2**63) <= ignore_index < 2**63
    ):
        check_choice("pairs", pairs, _PAIRS)
        check_choice("reduction", reduction, _REDUCTIONS)
        check_choice("bridge_gaps", bridge_gaps, _BOOLS)
        margin, bridge_gaps = check_real("margin", margin), bool(bridge_gaps)
        ignore_index = check_integer("ignore_index", ignore_index)
    return margin, pairs == "aligned", reduction == "mean", bridge_gaps, ignore_index


rank_hinge = piecewise_linear("rank_hinge")
