"""What ConvMPT is given: bags of rows, or photos that a frozen backbone turns into them."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from ordinal_ext.data.bags import Bags, list_bags
from ordinal_ext.data.images import is_image_name
from ordinal_ext.settings.convmpt import Settings
from ordinal_ext.training import backbones
from ordinal_ext.training.engine.archive import digest
from ordinal_ext.training.engine.loop import Run
from ordinal_ext.training.inputs import InputSpec, describe, describe_bags
from ordinal_ext.training.loader import Loader
from ordinal_ext.training.patches import PatchEncoder

Examples = Bags | Loader


def describe_examples(settings: Settings, given: Any) -> tuple[InputSpec, Examples]:
    listed = list_bags(given)
    if not _are_photos(listed):
        if settings.backbone != "auto" or settings.stage is not None or settings.image_size:
            raise ValueError(
                "backbone, stage and image_size are for photos, but these bags are rows of "
                "features; leave those settings out"
            )
        return describe_bags(listed, settings)
    spec, paths = describe(listed, settings)
    size = settings.image_size or backbones.choose_photo_size(_backbone(settings), paths)
    spec.shape = (spec.shape[0], *map(int, size))
    return spec, spec.loader(paths, settings.num_workers)


def read_examples(settings: Settings, spec: InputSpec, given: Any, name: str) -> Examples:
    """More examples, which must be like those that `spec` describes."""
    listed = list_bags(given)
    if _are_photos(listed) != (spec.kind == "photos"):
        kinds = ["rows of features", "paths of photos"]
        found, wanted = kinds if spec.kind == "photos" else kinds[::-1]
        raise ValueError(f"{name} are {found}, but the model takes {wanted}")
    if spec.kind != "photos":
        return spec.read_bags(listed, name, "ConvMPT", settings.features_key)
    return spec.loader(spec.read(listed, name, "ConvMPT", resize=True), settings.num_workers)


def make_encoder(settings: Settings, photos: Loader, run: Run) -> PatchEncoder:
    with run.seeded():
        encoder = PatchEncoder(
            _backbone(settings), photos.shape, settings.stage, settings.pretrained
        )
    encoder.scale.set(*backbones.pixel_scale(encoder.backbone, photos, settings.pretrained))
    return encoder


def content(settings: Settings, examples: Examples) -> Iterator[Any]:
    """All that decides the examples' rows, beside the settings that a checkpoint compares."""
    if isinstance(examples, Bags):
        yield from examples
        return
    yield from examples.content()
    if isinstance(settings.backbone, nn.Module):
        yield from (repr(settings.backbone).encode(), *settings.backbone.state_dict().values())


def fingerprints(examples: Examples) -> NDArray[np.int64]:
    """60 bits of a hash of each photo, or of each bag that has rows."""
    if isinstance(examples, Bags):
        parts: Iterator[Any] = (bag.astype(np.float64, copy=False) for bag in examples if len(bag))
    else:
        parts = examples.content()
    return np.array([int(digest([part])[:15], 16) for part in parts], dtype=np.int64)


def _are_photos(listed: list[Any]) -> bool:
    return isinstance(listed[0], str | os.PathLike) and is_image_name(listed[0])


def _backbone(settings: Settings) -> str | nn.Module:
    return backbones.PHOTO_BACKBONE if settings.backbone == "auto" else settings.backbone
