"""Fused PyTorch kernels for ordered grades, and for the top of a ranked list of bags."""

from ordinal_ext import _startup  # noqa: F401  (before torch)

# isort: split
from ordinal_ext import metrics, nn, reference
from ordinal_ext._native import __version__, build_info
from ordinal_ext.ops.bag_max import bag_max_conv, bag_topk_conv
from ordinal_ext.ops.cnnpor_loss import cnnpor_loss
from ordinal_ext.ops.maxsim import maxsim
from ordinal_ext.ops.pos_at_top_loss import pos_at_top_loss
from ordinal_ext.ops.rank_hinge import adjacent_rank_hinge
from ordinal_ext.ops.top_push import solve_top_push
from ordinal_ext.sampler import RankSampler

__all__ = [
    "RankSampler",
    "__version__",
    "adjacent_rank_hinge",
    "bag_max_conv",
    "bag_topk_conv",
    "build_info",
    "cnnpor_loss",
    "maxsim",
    "metrics",
    "nn",
    "pos_at_top_loss",
    "reference",
    "solve_top_push",
]
