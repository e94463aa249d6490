"""One `fit`, from checked inputs to a trained network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ordinal_ext.data.bags import Bags
from ordinal_ext.data.datasets import Dataset, Table
from ordinal_ext.settings import unless_auto
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training import backbones
from ordinal_ext.training.cnnpor import defaults
from ordinal_ext.training.cnnpor.batches import RankedBatches
from ordinal_ext.training.cnnpor.decoding import Floats, Integers, decode, fit_kappa_cuts
from ordinal_ext.training.cnnpor.held_out import HeldOutBatches
from ordinal_ext.training.cnnpor.network import (
    Architecture,
    BagNetwork,
    Network,
    OrdinalNetwork,
    PatchNetwork,
    own_network,
)
from ordinal_ext.training.cnnpor.predictions import Imputed, mean_in_order
from ordinal_ext.training.cnnpor.targets import Targets
from ordinal_ext.training.engine.checkpoint import Progress
from ordinal_ext.training.engine.loop import Metrics, Run, Schedule, Validation, train
from ordinal_ext.training.patches import PatchEncoder

_GROUPS_TO_CHOOSE_AN_EPOCH = 50  # Fewer held-out rows, or groups of them, would pick a lucky one.


@dataclass(frozen=True)
class Fitted:
    progress: Progress
    chosen: dict[str, Any]
    kappa_cuts: Floats | None


def build(
    settings: Settings,
    choice: str | nn.Module,
    dataset: Dataset,
    num_ranks: int,
    recipe: str,
    final_norm: bool,
) -> Network:
    """A network to train."""
    name, frozen = choice if isinstance(choice, str) else None, bool(settings.freeze_backbone)
    calibrated = recipe == "calibrated"
    shape = dataset.shape
    plan = Architecture(name, shape, 1, frozen, calibrated, ranked=calibrated or bool(settings.C))
    pooling = replace(
        plan,
        filters=int(settings.filters),
        window=int(settings.window),
        pool_top=unless_auto(settings.pool_top, defaults.PATCH_TOP if frozen else 1),
    )
    if isinstance(dataset, Bags):
        return own_network(pooling, num_ranks)
    if name == "mlp" and calibrated and not frozen:
        return own_network(plan, num_ranks)

    def on_patches() -> PatchNetwork:
        encoder = PatchEncoder(choice, shape, None, settings.pretrained, final_norm)
        width = backbones.output_shape(encoder, shape)[-1]
        architecture = replace(pooling, features=width, stage=encoder.stage, final_norm=final_norm)
        return PatchNetwork(architecture, encoder, num_ranks)

    wants_patches = frozen and calibrated and len(shape) == 3
    if wants_patches and name is not None and backbones.has_feature_map(name, shape):
        return on_patches()
    backbone = backbones.make_backbone(choice, shape, settings.pretrained)
    output = backbones.output_shape(backbone, shape)
    if wants_patches and len(output) == 3 and output[1] * output[2] > 1:
        return on_patches()
    return OrdinalNetwork(replace(plan, features=output.numel()), backbone, num_ranks)


def fit(
    settings: Settings,
    network: Network,
    given: Sequence[Dataset],
    targets: Targets,
    grade_indices: Integers,
    validation_truth: Integers,
    run: Run,
    *,
    augment: bool,
) -> Fitted:
    """`given` is the training inputs, then any validation inputs.

    `grade_indices` has each rank's place in the whole order, which `validation_truth` counts in.
    """
    learner = network
    defaults.fit_scale(learner, given[0], settings.pretrained)
    if isinstance(learner.head, Network):
        given, learner = [_embed(learner, inputs, run) for inputs in given], learner.head
        defaults.fit_scale(learner, given[0], pretrained=False)
    sets = [learner.prepare(inputs, reused=True) for inputs in given]
    if isinstance(learner, BagNetwork):
        defaults.fit_pooled_scale(learner, sets[0])
    size = list(network.architecture.shape[1:]) or None
    chosen: dict[str, Any] = {"backbone": network.architecture.backbone, "image_size": size}
    if network.architecture.filters:
        chosen["pool_top"] = network.architecture.pool_top
    chosen |= defaults.choose_training(settings, learner, sets[0], targets)
    kind = HeldOutBatches if learner.architecture.calibrated else RankedBatches
    method = kind(settings, chosen, learner, sets[0], targets, run, augment=augment)

    def measure() -> Metrics:
        probabilities = grade(learner, sets[1], run.world.device)[0].softmax(1).numpy()
        how = "median" if settings.decode == "kappa" else settings.decode  # It has no cuts yet.
        errors = np.abs(
            grade_indices[decode(probabilities, how, grade_indices, None)] - validation_truth
        )
        return {"val_accuracy": float((errors == 0).mean()), "val_mae": float(errors.mean())}

    validation = None
    if len(validation_truth):
        validation = Validation(measure, lambda m: (-m["val_mae"], m["val_accuracy"]))
    elif isinstance(method, HeldOutBatches) and (
        targets.count_groups(method.held_out) >= _GROUPS_TO_CHOOSE_AN_EPOCH
    ):
        validation = Validation(dict, lambda m: (-m["held_out_loss"],))
    schedule = Schedule(chosen["epochs"], chosen["lr"], chosen["weight_decay"], warm_up=0.25)
    progress = train(method, schedule, validation, run)
    if not isinstance(method, HeldOutBatches):
        return Fitted(progress, chosen, None)
    if not len(validation_truth):
        chosen["kept_epoch"], progress.best_epoch = progress.best_epoch or chosen["epochs"], None
    rows, weights = method.held_out, targets.sample_weight
    cuts = fit_kappa_cuts(
        run.world.on_rank_zero(method.held_out_probabilities).numpy(),
        grade_indices[targets.ranks[rows].numpy()],
        grade_indices,
        None if weights is None else weights[rows].numpy(),
    )
    return Fitted(progress, chosen, cuts)


def grade(network: Network, dataset: Dataset, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each prepared example's logits before the temperature, and its rank score, in float64."""
    outputs = dataset.apply(
        lambda *batch: torch.column_stack(network.grade(*batch)), device, outputs=network.outputs
    ).double()
    if not outputs.isfinite().all():
        row = int(outputs.isfinite().all(1).int().argmin())
        raise ValueError(
            f"the network overflows on row {row} (counted from 0); check that row, or lower lr"
        )
    return outputs[:, :-1], outputs[:, -1].contiguous()


def grade_with_imputations(
    network: Network, dataset: Dataset, device: torch.device
) -> tuple[Tensor, Tensor, Imputed | None]:
    """As `grade`. A row with missing values gets the mean over several ways to fill them in.

    One value, such as the median, would make the network sure of what nobody measured.
    """
    logits, scores = grade(network, network.prepare(dataset), device)
    tries = [(rows, *grade(network, filled, device)) for rows, filled in dataset.imputations()]
    if not tries:
        return logits, scores, None
    imputed = Imputed(tries[0][0], torch.stack([each[1] for each in tries]))
    logits[imputed.rows] = imputed.logits.log_softmax(2).logsumexp(0) - math.log(len(tries))
    scores[imputed.rows] = mean_in_order(torch.stack([each[2] for each in tries]))
    return logits, scores, imputed


def _embed(network: Network, dataset: Dataset, run: Run) -> Dataset:
    """The table, or the patches, of a frozen backbone. Each process computes its share, once."""
    world, indices = run.world, torch.arange(len(dataset))
    if isinstance(network, PatchNetwork):
        with run.progress_bar(len(dataset), unit="input") as bar:
            return network.encoder.encode(dataset, world, bar.update)
    own = dataset if world.size == 1 else dataset.take(indices[world.owns(indices)])
    table = torch.empty(0, network.architecture.features, dtype=torch.float32)
    with run.progress_bar(len(own), unit="input") as bar:
        if len(own):
            table = own.apply(network.to(world.device).eval().embed, world.device, bar.update)
    network.cpu()
    return Table(world.all_gather(table.to(world.device), indices).cpu().numpy())
