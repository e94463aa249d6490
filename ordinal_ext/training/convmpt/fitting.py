"""One `fit` of ConvMPT, from checked bags or photos to a trained network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from ordinal_ext.data.bags import Bags
from ordinal_ext.data.datasets import Dataset
from ordinal_ext.settings import unless_auto
from ordinal_ext.settings.convmpt import Settings
from ordinal_ext.training import backbones
from ordinal_ext.training.convmpt.network import Architecture, BagNetwork
from ordinal_ext.training.convmpt.pooling import ChunkedPooling
from ordinal_ext.training.convmpt.solvers import DualSolver, MinibatchSolver, mean_pos_at_top
from ordinal_ext.training.convmpt.tasks import positives
from ordinal_ext.training.engine.checkpoint import Progress
from ordinal_ext.training.engine.loop import Run, Schedule, Validation, train
from ordinal_ext.training.engine.world import World
from ordinal_ext.training.patches import PatchEncoder
from ordinal_ext.training.scaling import common_scale

PHOTO_POOL_TOP = 16


@dataclass(frozen=True)
class Fitted:
    network: BagNetwork
    progress: Progress
    chosen: dict[str, Any]
    C1: Tensor
    dual_coef: Tensor | None
    collapsed: Tensor  # for each task


def photo_backbone(settings: Settings) -> str | nn.Module:
    return backbones.PHOTO_BACKBONE if settings.backbone == "auto" else settings.backbone


def fit(
    settings: Settings, positive: str, datasets: Sequence[Dataset], codes: list[Tensor], run: Run
) -> Fitted:
    """`datasets` and `codes` are those of training, then of any validation.

    `positive` says which of two sorted classes is ranked on top.
    """
    bags = [dataset for dataset in datasets if isinstance(dataset, Bags)]
    pool_top = unless_auto(settings.pool_top, 1 if bags else PHOTO_POOL_TOP)
    architecture = Architecture(settings.activation, pool_top, positive)
    if bags:
        return _fit_bags(settings, architecture, bags, codes, run)
    return _fit_photos(settings, architecture, datasets, codes, run)


def _fit_photos(
    settings: Settings,
    architecture: Architecture,
    datasets: Sequence[Dataset],
    codes: list[Tensor],
    run: Run,
) -> Fitted:
    photos, final_norm = datasets[0], run.choose("final_norm", True)
    with run.seeded():
        encoder = PatchEncoder(
            photo_backbone(settings), photos.shape, settings.stage, settings.pretrained, final_norm
        )
    encoder.scale.set(*backbones.pixel_scale(encoder.backbone, photos, settings.pretrained))
    with run.progress_bar(sum(map(len, datasets)), unit="photo") as bar:
        patches = [encoder.encode(dataset, run.world, bar.update) for dataset in datasets]
    chosen: dict[str, Any] = {"backbone": encoder.name, "stage": encoder.stage}
    architecture = replace(architecture, **chosen, final_norm=final_norm)
    fitted = _fit_bags(settings, architecture, patches, codes, run)
    # Joined only now, so that no checkpoint holds it.
    fitted.network.encoder = encoder
    fitted.chosen.update(chosen, image_size=list(photos.shape[1:]))
    return fitted


def _fit_bags(
    settings: Settings,
    architecture: Architecture,
    datasets: Sequence[Bags],
    codes: list[Tensor],
    run: Run,
) -> Fitted:
    bags, num_classes = datasets[0], int(codes[0].max()) + 1
    positive = positives(codes[0], num_classes)
    network = BagNetwork(
        architecture, bags.width, int(settings.filters), int(settings.window), positive.shape[1]
    )
    with run.seeded():
        nn.init.normal_(network.filters, std=0.5 / network.filters[0].numel() ** 0.5)
    network.scale.set(*common_scale(bags))
    pooled = ChunkedPooling(network.to(run.world.device), bags, run.world, reused=True)
    solver = (
        DualSolver(settings, pooled, positive)
        if settings.solver == "dual"
        else MinibatchSolver(settings, pooled, positive, codes[0], run.seed)
    )
    chosen = _choose_settings(settings, network, solver.steps_per_epoch)
    validation = None
    if len(datasets) > 1:
        alone = World(run.world.device)
        others = ChunkedPooling(network, datasets[1], alone, reused=run.world.rank == 0)
        truth = positives(codes[1], num_classes)
        validation = Validation(
            lambda: {"val_pos_at_top": mean_pos_at_top(truth, others.scores())},
            lambda record: (record["val_pos_at_top"], -record["objective"]),
        )
    progress = train(solver, Schedule(chosen["max_iter"], chosen["lr"]), validation, run)
    scores = pooled.scores()
    network.threshold.copy_(solver.thresholds(scores))
    dual_coef = solver.delta if isinstance(solver, DualSolver) else None
    return Fitted(network, progress, chosen, solver.C1, dual_coef, solver.collapsed(scores))


def _choose_settings(
    settings: Settings, network: BagNetwork, steps_per_epoch: int
) -> dict[str, Any]:
    if settings.solver == "dual":
        max_iter, lr = 100, 0.03
    else:
        max_iter, lr = max(10, math.ceil(300 / steps_per_epoch)), 0.01
    # Adam moves every weight by about `lr`, so a step's length grows with the filter's size.
    lr *= min(1, math.sqrt(128 / network.filters[0].numel()))
    return {
        "max_iter": unless_auto(settings.max_iter, max_iter),
        "lr": unless_auto(settings.lr, lr),
        "pool_top": network.architecture.pool_top,
    }
