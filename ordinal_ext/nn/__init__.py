"""Layers and losses, as `torch.nn` modules."""

from ordinal_ext.nn._layers import BagMaxConv, BagTopKConv, OrdinalHead
from ordinal_ext.nn._losses import AdjacentRankHingeLoss, CNNPORLoss, PosAtTopLoss

__all__ = [
    "AdjacentRankHingeLoss",
    "BagMaxConv",
    "BagTopKConv",
    "CNNPORLoss",
    "OrdinalHead",
    "PosAtTopLoss",
]
