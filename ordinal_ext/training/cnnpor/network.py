"""CNNPOR's networks. Their tensors' names and shapes are part of the model file."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from ordinal_ext.data.bags import Bags, ScaledBags
from ordinal_ext.data.datasets import Batch, Dataset
from ordinal_ext.nn import OrdinalHead
from ordinal_ext.training.backbones import BUILT_IN, MLP, check_users_backbone, make_backbone
from ordinal_ext.training.cnnpor.bags import BagMLP, summarise
from ordinal_ext.training.cnnpor.ensemble import (
    MAX_PERIODIC_COLUMNS,
    MEMBERS,
    BlendedHead,
    MemberMLP,
)
from ordinal_ext.training.engine.archive import Tensors
from ordinal_ext.training.patches import PatchEncoder
from ordinal_ext.training.scaling import Standardise
from ordinal_ext.training.top_pooling import pooling_outputs

MAX_INPUT_VALUES = 1 << 28

Transform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Architecture:
    """All that decides a network's shape."""

    backbone: str | None  # "mlp", "lenet", a timm name, or None for the user's module
    shape: tuple[int, ...]  # of one input, or of a bag's row
    features: int  # the width of the backbone's output
    frozen: bool
    calibrated: bool = False
    ranked: bool = True  # whether any loss trained the scorer
    filters: int = 0  # of each member; 0 where inputs are neither bags nor cut into patches
    window: int = 1
    pool_top: int = 1
    stage: int | None = None  # of a timm backbone that gives patches
    final_norm: bool = False  # whether a transformer's patches pass its last norm

    def __post_init__(self) -> None:
        sizes = (*self.shape, self.features)
        if len(self.shape) not in (1, 3) or not all(type(n) is int and n > 0 for n in sizes):
            raise ValueError(f"no network has inputs {self.shape} and {self.features} features")
        pooling = self.filters, self.window, self.pool_top
        if not all(type(n) is int and n >= 0 for n in pooling):
            raise ValueError(f"no network has the filters, window and pool_top {pooling}")
        if max(math.prod(self.shape), self.features) > MAX_INPUT_VALUES:
            raise ValueError(f"an input or its features exceed {MAX_INPUT_VALUES:,} values")

    @property
    def members(self) -> int:
        """Only the MLP is cheap enough to train several times over."""
        return MEMBERS if self.calibrated and self.backbone == "mlp" and not self.frozen else 1


class Network(nn.Module):
    """Raw inputs to `(logits, scores)`: `scale`, then `backbone`, then `head`.

    On a frozen backbone, `head` is a whole network, for the table or the bags of its features.
    """

    architecture: Architecture
    scale: Standardise
    backbone: nn.Module
    head: "OrdinalHead | BlendedHead | Network"
    temperature = 1.0  # The estimator stores it, so that `calibrate` changes no tensor here.

    @property
    def users_backbone(self) -> nn.Module | None:
        return self.backbone if self.architecture.backbone is None else None

    @property
    def outputs(self) -> int:
        """The values that one example takes on its way, where those can outgrow its own."""
        architecture = self.architecture
        return pooling_outputs(architecture.members * architecture.filters, architecture.pool_top)

    def prepare(self, dataset: Dataset, *, reused: bool = False) -> Dataset:
        """The dataset whose batches `embed` takes."""
        return dataset.cached() if reused else dataset

    def embed(self, x: Tensor, /, *more: Tensor) -> Tensor:
        """A batch to what the head takes."""
        raise NotImplementedError

    def deferred_embeddings(
        self, dataset: Dataset, batches: Sequence[Tensor], transform: Transform
    ) -> Iterator[Callable[[], Tensor]]:
        """For each training batch, a function that embeds it. `transform` augments images."""
        for (x,) in dataset.batches(batches):
            yield partial(self.embed, transform(x).to(self.scale.mean.device))

    def grade(self, x: Tensor, *more: Tensor) -> tuple[Tensor, Tensor]:
        """A batch to logits before the temperature, and scores."""
        logits, scores = self.head(self.embed(x, *more))
        if not self.architecture.ranked and not self.training:
            scores = logits.softmax(1) @ torch.arange(logits.shape[1]).to(logits)
        return logits, scores

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._tempered(*self.grade(x))

    def _tempered(self, logits: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        return logits if self.temperature == 1 else logits / self.temperature, scores


class OrdinalNetwork(Network):
    """For rows of a table, and for images."""

    def __init__(self, architecture: Architecture, backbone: nn.Module, num_ranks: int) -> None:
        super().__init__()
        self.architecture, shape = architecture, architecture.shape
        is_table = len(shape) == 1
        self.scale = (
            Standardise(*shape) if is_table else Standardise(shape[0], 1, 1, dtype=torch.float32)
        )
        self.backbone, self.head = backbone, _head(architecture, num_ranks)

    def embed(self, x: Tensor, /, *more: Tensor) -> Tensor:
        x = self.scale(x)
        # Faster convolutions, but a user's module may call `view`, which needs the usual layout.
        fast = x.ndim == 4 and self.architecture.backbone is not None
        layout = torch.channels_last if fast else torch.contiguous_format
        features: Tensor = self.backbone(x.contiguous(memory_format=layout))
        return features.flatten(1)


class BagNetwork(Network):
    """For bags: packed rows `[N, d]` with `lengths`, or `[B, L, d]` with or without."""

    backbone: BagMLP

    def __init__(self, architecture: Architecture, backbone: BagMLP, num_ranks: int) -> None:
        super().__init__()
        self.architecture, self.scale = architecture, Standardise(*architecture.shape)
        self.backbone, self.head = backbone, _head(architecture, num_ranks)

    def prepare(self, dataset: Dataset, *, reused: bool = False) -> Dataset:
        assert isinstance(dataset, Bags)
        keep = torch.arange(len(dataset)) if reused else None
        return ScaledBags(dataset, copy.deepcopy(self.scale).cpu(), torch.device("cpu"), keep)

    def embed(self, x: Tensor, /, *more: Tensor) -> Tensor:
        """Of rows that are scaled already."""
        features: Tensor = self.backbone(self.backbone.pool(x, *more), summarise(x, *more))
        return features

    def deferred_embeddings(
        self, dataset: Dataset, batches: Sequence[Tensor], transform: Transform
    ) -> Iterator[Callable[[], Tensor]]:
        return (partial(self._embed_in_chunks, dataset, indices) for indices in batches)

    def _embed_in_chunks(self, bags: Dataset, indices: Tensor) -> Tensor:
        """However large the batch, only one chunk's rows are in memory at a time."""
        device = self.scale.mean.device

        def chunks() -> Iterator[Batch]:
            return (tuple(x.to(device) for x in batch) for batch in bags.chunks(indices))

        if len(bags.split(indices)) == 1:
            return self.embed(*next(chunks()))
        features: Tensor = self.backbone(*self.backbone.pool_in_chunks(chunks, len(indices)))
        return features

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = self.scale(x)
        if lengths is None:
            lengths = torch.zeros(x.shape[0], dtype=torch.int64, device=x.device) + x.shape[1]
        return self._tempered(*self.grade(x, lengths))


class PatchNetwork(Network):
    """For images, each of which is the bag of the places of a frozen backbone's feature map."""

    encoder: PatchEncoder

    def __init__(self, architecture: Architecture, encoder: PatchEncoder, num_ranks: int) -> None:
        super().__init__()
        self.architecture, self.scale, self.backbone = architecture, encoder.scale, encoder.backbone
        self.head = _head(architecture, num_ranks)
        # Not registered, so that its tensors are stored once, under the usual names.
        vars(self)["encoder"] = encoder

    def embed(self, x: Tensor, /, *more: Tensor) -> Tensor:
        maps: Tensor = self.encoder(x)
        return maps.flatten(1, 2).contiguous()


def own_network(plan: Architecture, num_ranks: int) -> Network:
    """A network whose backbone is an MLP. That settles the `features` of `plan`."""
    inputs = math.prod(plan.shape)
    if plan.filters:
        pooling = BagMLP(plan.members, inputs, plan.filters, plan.window, plan.pool_top)
        return BagNetwork(replace(plan, features=pooling.features), pooling, num_ranks)
    periodic = inputs <= MAX_PERIODIC_COLUMNS
    mlp = (
        MemberMLP(plan.members, inputs, periodic=periodic)
        if plan.members > 1
        else MLP(inputs).float()
    )
    return OrdinalNetwork(replace(plan, features=mlp.features), mlp, num_ranks)


def _head(architecture: Architecture, num_ranks: int) -> OrdinalHead | BlendedHead | Network:
    features = architecture.features
    if architecture.frozen:
        inner = replace(architecture, backbone="mlp", shape=(features,), frozen=False, stage=None)
        return own_network(inner, num_ranks)
    if architecture.calibrated:
        on_columns = architecture.members > 1 and not architecture.filters
        columns = math.prod(architecture.shape) if on_columns else 0
        return BlendedHead(architecture.members, features, num_ranks, columns)
    return OrdinalHead(features, num_ranks).float()


def lay_out(
    architecture: Architecture, module: nn.Module | None, num_ranks: int, tensors: Tensors
) -> Network:
    """The network for stored tensors. No size that a file merely declares is allocated."""
    name, shape = architecture.backbone, architecture.shape
    check_users_backbone(module, needed=name is None)
    choice = str(name) if module is None else module
    if len(tensors["scale.mean"]) != shape[0]:
        raise ValueError("its input shape does not fit its tensors")
    if architecture.frozen and architecture.filters:
        encoder = PatchEncoder(choice, shape, architecture.stage, False, architecture.final_norm)
        with torch.device("meta"):
            return PatchNetwork(architecture, encoder, num_ranks)
    # Other backbones may have buffers that are not saved, so they must be built in earnest.
    with torch.device("meta" if name in BUILT_IN else "cpu"):
        if name == "mlp" and not architecture.frozen:
            backbone = own_network(architecture, num_ranks).backbone
        else:
            backbone = make_backbone(choice, shape, pretrained=False)
    if name in BUILT_IN and backbone.features != architecture.features:
        raise ValueError("its number of features does not fit its backbone")
    with torch.device("meta"):
        if isinstance(backbone, BagMLP):
            return BagNetwork(architecture, backbone, num_ranks)
        return OrdinalNetwork(architecture, backbone, num_ranks)
