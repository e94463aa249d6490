"""Networks that turn an input into features: ours, timm's, or the user's own."""

import copy
import importlib.util
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ordinal_ext.data.datasets import Dataset
from ordinal_ext.training.scaling import moments

BUILT_IN = ("mlp", "lenet")
PHOTO_BACKBONE = "resnet18.a1_in1k"
PATCH_STRIDE = 16
_THUMBNAIL_AREA = 64 * 64


class MLP(nn.Module):
    """Two hidden layers, for tables."""

    features = 256

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(inputs, self.features),
            nn.ReLU(),
            nn.Linear(self.features, self.features),
            nn.ReLU(),
        )

    def forward(self, x: Tensor) -> Tensor:
        # Nearly linear within two deviations and logarithmic beyond, so that outliers stay tame.
        features: Tensor = self.layers(3 * torch.asinh(x.flatten(1) / 3))
        return features


class LeNet(nn.Module):
    """Caffe's LeNet, the paper's network for small images, averaged to at most 4 × 4 cells."""

    features = 500

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        grid = math.ceil(height / 4), math.ceil(width / 4)
        cell = math.ceil(grid[0] / 4), math.ceil(grid[1] / 4)
        cells = math.ceil(grid[0] / cell[0]) * math.ceil(grid[1] / cell[1])
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 20, 5, padding=2),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
            nn.Conv2d(20, 50, 5, padding=2),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
            nn.AvgPool2d(cell, ceil_mode=True),
            nn.Flatten(),
            nn.Linear(50 * cells, self.features),
            nn.ReLU(),
        )

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.layers(x)
        return features


def choose_for_photos(size: Sequence[int], pretrained: bool) -> str:
    if not pretrained or math.prod(size) <= _THUMBNAIL_AREA:
        return "lenet"
    if importlib.util.find_spec("timm") is None:
        raise ValueError(
            "photos of this size call for a pretrained backbone; run: pip install "
            "'ordinal-ext[vision]', or train a small network from scratch with backbone=\"lenet\""
        )
    return PHOTO_BACKBONE


def choose_photo_size(backbone: str | nn.Module, size: Sequence[int]) -> tuple[int, int]:
    """The photos' own aspect ratio, at no more than the area that the backbone was made for."""
    if isinstance(backbone, str) and backbone in BUILT_IN:
        area, multiple = _THUMBNAIL_AREA, 1
    elif isinstance(backbone, str):
        config = timm_config(backbone)
        if config.fixed_input_size:
            return config.input_size[1], config.input_size[2]
        area, multiple = math.prod(config.input_size[1:]), 32
    else:
        area, multiple = 224 * 224, 1
    zoom = min(1, math.sqrt(area / math.prod(size)))
    height, width = (multiple * max(1, round(side * zoom / multiple)) for side in size)
    return height, width


def make_backbone(choice: str | nn.Module, shape: tuple[int, ...], pretrained: bool) -> nn.Module:
    """A float32 backbone on the CPU, for inputs of `shape`. A user's module is copied."""
    if isinstance(choice, nn.Module):
        return copy.deepcopy(choice).float().cpu()
    if choice == "mlp":
        return MLP(math.prod(shape)).float()
    if len(shape) == 1:
        raise ValueError(f"backbone {choice!r} is for images; a table takes 'mlp' or a module")
    if choice == "lenet":
        return LeNet(*shape).float()
    return _timm_model(choice, shape, pretrained, num_classes=0)


def make_mapper(
    choice: str | nn.Module,
    shape: tuple[int, ...],
    stage: int | None,
    pretrained: bool,
    final_norm: bool,
) -> tuple[nn.Module, int | None]:
    """A backbone that gives a feature map, and the stage, counted from 0, after which it ends.

    By default that is the last stage whose places are at most `PATCH_STRIDE` pixels apart. With
    `final_norm`, a transformer's last stage ends with its last norm, as `forward_features` does.
    """
    if isinstance(choice, nn.Module):
        if stage is not None:
            raise ValueError("stage is for timm's backbones; your own module gives its own map")
        return make_backbone(choice, shape, pretrained), None
    if choice in BUILT_IN:
        raise ValueError(f"backbone {choice!r} gives no feature map; use a timm name or a module")
    whole: Any = _timm_model(choice, shape, pretrained=False, features_only=True)
    strides = [each["reduction"] for each in whole.feature_info.info]
    if stage is None:
        fine_enough = max(PATCH_STRIDE, min(strides))
        stage = max(index for index, stride in enumerate(strides) if stride <= fine_enough)
    if stage >= len(strides):
        raise ValueError(f"stage is {stage}, but {choice!r} has stages 0 to {len(strides) - 1}")
    # Of timm's wrappers, only that for transformers has this switch, and `create_model` hides it.
    if final_norm and getattr(whole, "norm", None) is False and stage == len(strides) - 1:
        model = _timm_model(choice, shape, pretrained, num_classes=0)
        mapper = type(whole)(model, out_indices=[stage], norm=True)
        mapper.pretrained_cfg = whole.pretrained_cfg
        return mapper, stage
    return _timm_model(choice, shape, pretrained, features_only=True, out_indices=[stage]), stage


def check_users_backbone(module: nn.Module | None, *, needed: bool) -> None:
    """A model file holds the weights of a user's module, but not its code."""
    if needed and module is None:
        raise ValueError("it was trained on your own module: call load(path, backbone=module)")
    if not needed and module is not None:
        raise ValueError("it was not trained on your own module: leave out backbone=")


def has_feature_map(name: str, shape: tuple[int, ...]) -> bool:
    """Not every timm model can be cut off at a stage."""
    try:
        make_mapper(name, shape, None, pretrained=False, final_norm=False)
    except ValueError:
        return False
    return True


def output_shape(backbone: nn.Module, shape: tuple[int, ...]) -> torch.Size:
    """That of one input's features, from a try on two blank inputs."""
    with failures(shape), torch.no_grad():
        output = backbone.eval()(torch.zeros(2, *shape, dtype=torch.float32))
    if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != 2:
        raise ValueError("the backbone must return one tensor of features, [rows, features]")
    return output.shape[1:]


@contextmanager
def failures(shape: tuple[int, ...]) -> Iterator[None]:
    """Report a backbone's own error in one line."""
    try:
        yield
    except (RuntimeError, AssertionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ValueError(f"the backbone fails on inputs of shape {(*shape,)} ({cause})") from error


def pixel_scale(backbone: nn.Module, images: Dataset, pretrained: bool) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation: those that the backbone was made for, or the images'."""
    channels = images.shape[0]
    config = getattr(backbone, "pretrained_cfg", None)
    if pretrained and config and (white := images.white_level()):
        mean, deviation = (white * torch.tensor(config[name]) for name in ("mean", "std"))
        if len(mean) != channels:
            return mean.mean().expand(channels), deviation.mean().expand(channels)
        return mean, deviation
    sample = images.chunks(torch.arange(0, len(images), math.ceil(len(images) / 512)))
    mean, deviation = moments(x.movedim(1, -1).reshape(-1, channels) for (x,) in sample)
    # A channel may be constant in the sample alone.
    return mean, deviation.where(deviation > 0, deviation.max() if deviation.any() else 1.0)


def timm_config(name: str) -> Any:
    """The input size and normalisation that a timm model was made for."""
    timm = _timm()
    # Only registered names: one such as "hf-hub:..." would need the network to load again.
    if not timm.is_model(name):
        raise ValueError(
            f"backbone {name!r} is not 'mlp', 'lenet' or a name in timm.list_models(); "
            "pass any other network as an nn.Module"
        )
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise ValueError(f"backbone {name!r} is not in timm ({error})") from None


def _timm_model(name: str, shape: tuple[int, ...], pretrained: bool, **options: Any) -> nn.Module:
    if timm_config(name).fixed_input_size:
        options["img_size"] = shape[1:]
    try:
        model: nn.Module = _timm().create_model(
            name, pretrained=pretrained, in_chans=shape[0], **options
        )
    except Exception as error:  # The hub's client has exception types of its own.
        cause = " ".join(str(error).split())[:200]
        remedy = "; check the network, or set pretrained=False" if pretrained else ""
        raise ValueError(f"timm could not make backbone {name!r} ({cause}){remedy}") from error
    return model.float()


def _timm() -> Any:
    try:
        import timm
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "backbones other than 'mlp' and 'lenet' come from timm; "
            "run: pip install 'ordinal-ext[vision]'",
            name=error.name,
        ) from None
    return timm
