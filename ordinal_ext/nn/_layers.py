"""The two models' layers."""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ordinal_ext.ops._arguments import TF32_CHOICES, check_at_least, check_choice
from ordinal_ext.ops._bags.pooling import ACTIVATIONS, check_k, pool_bags
from ordinal_ext.ops._bags.tracing import refuse_script

Layer = TypeVar("Layer", bound="_BagConv")


class _BagConv(nn.Module):
    """A convolution and a pooling over each bag's rows, fused."""

    bias: nn.Parameter | None
    k: int | None = None
    allow_tf32: bool | None = False  # for the pickles that lack it
    __prepare_scriptable__ = refuse_script

    def __init__(
        self,
        in_features: int,
        filters: int,
        *,
        window: int = 1,
        padding: int = 0,
        activation: str | None = None,
        bias: bool = True,
        allow_tf32: bool | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_choice("activation", activation, ACTIVATIONS)
        check_choice("allow_tf32", allow_tf32, TF32_CHOICES)
        self.in_features = check_at_least("in_features", in_features, 1)
        self.filters = check_at_least("filters", filters, 1)
        self.window = check_at_least("window", window, 1)
        self.padding = check_at_least("padding", padding, 0)
        self.activation = activation
        self.allow_tf32 = allow_tf32
        weight = torch.empty(filters, in_features, window, device=device, dtype=dtype)
        self.weight = nn.Parameter(weight)
        self.register_parameter("bias", nn.Parameter(weight.new_empty(filters)) if bias else None)
        self.reset_parameters()

    @classmethod
    def from_conv1d(
        cls: type[Layer],
        conv: nn.Conv1d,
        *,
        activation: str | None = None,
        share: bool = False,
        **settings: Any,
    ) -> Layer:
        """A layer with `conv`'s sizes and padding, and copies of its parameters.

        With `share` it has the parameters themselves. `settings` are the constructor's others, such
        as `allow_tf32`.
        """
        if not isinstance(conv, nn.Conv1d):
            raise TypeError(f"conv must be a Conv1d, but is a {type(conv).__name__}")
        for name, plain in (("stride", (1,)), ("dilation", (1,)), ("groups", 1)):
            if getattr(conv, name) != plain:
                raise ValueError(f"conv has {name}={getattr(conv, name)}, but only 1 is supported")
        sizes = conv.in_channels, conv.out_channels
        windows = {"window": conv.kernel_size[0], "padding": _zero_padding(conv)}
        return cls._from(conv, share, *sizes, activation=activation, **windows, **settings)

    @classmethod
    def from_linear(
        cls: type[Layer],
        linear: nn.Linear,
        *,
        activation: str | None = None,
        share: bool = False,
        **settings: Any,
    ) -> Layer:
        """Like `from_conv1d`, with a window of one row. A shared weight stays `[m, d]`."""
        if not isinstance(linear, nn.Linear):
            raise TypeError(f"linear must be a Linear, but is a {type(linear).__name__}")
        sizes = linear.in_features, linear.out_features
        return cls._from(linear, share, *sizes, activation=activation, window=1, **settings)

    @classmethod
    def _from(
        cls: type[Layer], source: nn.Conv1d | nn.Linear, share: bool, *sizes: int, **settings: Any
    ) -> Layer:
        check_choice("share", share, (False, True))
        # On the meta device it draws no random numbers.
        layer = cls(*sizes, bias=source.bias is not None, device="meta", **settings)
        for name, unset in list(layer.named_parameters()):
            value = getattr(source, name)
            if not share:
                copy = value.detach().reshape(unset.shape).clone()
                value = nn.Parameter(copy, value.requires_grad)
            elif not isinstance(value, nn.Parameter):
                raise ValueError(f"share=True needs a Parameter, but the layer computes its {name}")
            setattr(layer, name, value)
        return layer.train(source.training)

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in_features * self.window)
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(
        self,
        x: Tensor,
        lengths: Tensor | None = None,
        offsets: Tensor | None = None,
        return_indices: bool = False,
        *,
        mask: Tensor | None = None,
        batch: Tensor | None = None,
        num_bags: int | None = None,
    ) -> Any:
        """The values, or those and the indices, for any layout of `bag_max_conv`."""
        layout = lengths, offsets, mask, batch, num_bags
        options = self.k, self.padding, self.activation, return_indices, self.allow_tf32
        return pool_bags(x, self.weight, self.bias, layout, *options)

    def extra_repr(self) -> str:
        return (
            f"{self.in_features}, {self.filters}, window={self.window}, padding={self.padding}, "
            f"activation={self.activation!r}, bias={self.bias is not None}"
            + (", allow_tf32=True" if self.allow_tf32 else "")
        )


class BagMaxConv(_BagConv):
    """A `Conv1d` and a maximum over each bag's rows, fused: see `bag_max_conv`.

    The parameters have `Conv1d`'s names, shapes and initialisation, so its `state_dict` loads. The
    input has its features last, unlike `Conv1d`'s. The output is `[B, filters]`.

    Args:
        in_features: The features of a row.
        filters: The features of the output.
        window: The rows that a filter sees at once.
        padding: Zero rows added at both ends of each bag, unless it is empty. Indices count them.
        activation: `None`, `"relu"`, `"tanh"` or `"sigmoid"`.
        bias: Whether to learn a bias.
        allow_tf32: Let a GPU multiply float32 in TF32. `None` follows
            `torch.set_float32_matmul_precision`.
    """


class BagTopKConv(_BagConv):
    """`BagMaxConv` with each filter's `k` highest responses, `[B, filters, k]`: `bag_topk_conv`."""

    def __init__(
        self,
        in_features: int,
        filters: int,
        *,
        k: int,
        device: torch.device | str | None = None,  # `nn.utils.skip_init` looks for it by name
        **settings: Any,
    ) -> None:
        super().__init__(in_features, filters, device=device, **settings)
        self.k = check_k(k)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, k={self.k}"


def _zero_padding(conv: nn.Conv1d) -> int:
    """The zero rows that `conv` adds at each end."""
    window = conv.kernel_size[0]
    if conv.padding == "same" and window % 2 == 0:
        raise ValueError(
            f"conv has padding='same' and the even kernel_size {window}, so it pads its two ends "
            "unequally, which is not supported"
        )
    if isinstance(conv.padding, str):
        padding = window // 2 if conv.padding == "same" else 0
    else:
        padding = conv.padding[0]
    if padding and conv.padding_mode != "zeros":
        raise ValueError(f"conv has padding_mode={conv.padding_mode!r}, but must pad with zeros")
    return padding


class _Scorer(nn.Linear):
    """One output, as a product with a vector.

    For a matrix of one column, `torch.compile` would specialise on whether the batch is small.
    """

    def forward(self, input: Tensor) -> Tensor:
        return input @ self.weight[0]


class OrdinalHead(nn.Module):
    """CNNPOR's two linear heads on shared features: one classifies, and one scores for ranking."""

    def __init__(
        self,
        in_features: int,
        num_ranks: int,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = check_at_least("in_features", in_features, 1)
        self.num_ranks = check_at_least("num_ranks", num_ranks, 1)
        self.classifier = nn.Linear(in_features, num_ranks, device=device, dtype=dtype)
        # The hinge sees only differences of scores, so a bias would never be trained.
        self.scorer = _Scorer(in_features, 1, bias=False, device=device, dtype=dtype)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The logits `[N, num_ranks]` and the scores `[N]`, as `cnnpor_loss` takes them."""
        return self.classifier(features), self.scorer(features)
