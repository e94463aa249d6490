"""One `fit`, from checked inputs to a trained network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ordinal_ext.data.bags import Bags
from ordinal_ext.settings import unless_auto
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training import backbones
from ordinal_ext.training.cnnpor import defaults
from ordinal_ext.training.cnnpor.bags import BagLoader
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
from ordinal_ext.training.cnnpor.targets import Targets
from ordinal_ext.training.engine.checkpoint import Progress
from ordinal_ext.training.engine.loop import Metrics, Run, Schedule, Validation, train
from ordinal_ext.training.loader import Loader
from ordinal_ext.training.patches import PatchEncoder

Inputs = Loader | Bags

_ROWS_TO_CHOOSE_AN_EPOCH = 50  # Fewer held-out rows would pick a lucky one.


@dataclass(frozen=True)
class Fitted:
    progress: Progress
    chosen: dict[str, Any]
    kappa_cuts: Floats | None


def build(
    settings: Settings, choice: str | nn.Module, inputs: Inputs, num_ranks: int, recipe: str
) -> Network:
    """A network to train."""
    name, frozen = choice if isinstance(choice, str) else None, bool(settings.freeze_backbone)
    calibrated = recipe == "calibrated"
    shape = (inputs.width,) if isinstance(inputs, Bags) else inputs.shape
    plan = Architecture(name, shape, 1, frozen, calibrated, ranked=calibrated or bool(settings.C))
    pooling = replace(
        plan,
        filters=int(settings.filters),
        window=int(settings.window),
        pool_top=unless_auto(settings.pool_top, defaults.PATCH_TOP if frozen else 1),
    )
    if isinstance(inputs, Bags):
        return own_network(pooling, num_ranks)
    if name == "mlp" and calibrated and not frozen:
        return own_network(plan, num_ranks)

    def on_patches() -> PatchNetwork:
        encoder = PatchEncoder(choice, shape, None, settings.pretrained)
        width = backbones.output_shape(encoder, shape)[-1]
        architecture = replace(pooling, features=width, stage=encoder.stage)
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
    given: Sequence[Inputs],
    targets: Targets,
    steps: Integers,
    validation_steps: Integers,
    run: Run,
    *,
    augment: bool,
) -> Fitted:
    """`given` is the training inputs, then any validation inputs.

    A step is a place in the order of all grades: `steps` has each rank's.
    """
    learner = network
    defaults.fit_scale(learner, given[0], settings.pretrained)
    if isinstance(learner.head, Network):
        given, learner = [_embed(learner, inputs, run) for inputs in given], learner.head
        defaults.fit_scale(learner, given[0], pretrained=False)
    sets = [serve(learner, inputs, reused=True) for inputs in given]
    if isinstance(learner, BagNetwork) and isinstance(sets[0], BagLoader):
        defaults.fit_pooled_scale(learner.backbone, sets[0])
    size = list(network.architecture.shape[1:]) or None
    chosen: dict[str, Any] = {"backbone": network.architecture.backbone, "image_size": size}
    if network.architecture.filters:
        chosen["pool_top"] = network.architecture.pool_top
    chosen |= defaults.choose_training(settings, learner, sets[0], targets.ranks)
    kind = HeldOutBatches if learner.architecture.calibrated else RankedBatches
    method = kind(settings, chosen, learner, sets[0], targets, run, augment=augment)

    def measure() -> Metrics:
        probabilities = grade(learner, sets[1], run.world.device)[0].softmax(1).numpy()
        how = "median" if settings.decode == "kappa" else settings.decode  # It has no cuts yet.
        errors = np.abs(steps[decode(probabilities, how, steps, None)] - validation_steps)
        return {"val_accuracy": float((errors == 0).mean()), "val_mae": float(errors.mean())}

    validation = None
    if len(validation_steps):
        validation = Validation(measure, lambda m: (-m["val_mae"], m["val_accuracy"]))
    elif isinstance(method, HeldOutBatches) and len(method.held_out) >= _ROWS_TO_CHOOSE_AN_EPOCH:
        validation = Validation(dict, lambda m: (-m["held_out_loss"],))
    schedule = Schedule(chosen["epochs"], chosen["lr"], chosen["weight_decay"], warm_up=0.25)
    progress = train(method, schedule, validation, run)
    if not isinstance(method, HeldOutBatches):
        return Fitted(progress, chosen, None)
    if not len(validation_steps):
        chosen["kept_epoch"], progress.best_epoch = progress.best_epoch or chosen["epochs"], None
    rows, weights = method.held_out, targets.sample_weight
    cuts = fit_kappa_cuts(
        run.world.on_rank_zero(method.held_out_probabilities).numpy(),
        steps[targets.ranks[rows].numpy()],
        steps,
        None if weights is None else weights[rows].numpy(),
    )
    return Fitted(progress, chosen, cuts)


def serve(network: Network, inputs: Inputs, *, reused: bool = False) -> Loader | BagLoader:
    if isinstance(inputs, Bags):
        return BagLoader(inputs, network.scale, keep=reused)
    return inputs.keep_if_small() if reused else inputs


def grade(
    network: Network, inputs: Loader | BagLoader, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Each input's logits before the temperature, and its rank score, in float64."""

    outputs = inputs.apply(
        lambda *batch: torch.column_stack(network.grade(*batch)), device
    ).double()
    if not outputs.isfinite().all():
        row = int(outputs.isfinite().all(1).int().argmin())
        raise ValueError(
            f"the network overflows on row {row} (counted from 0); check that row, or lower lr"
        )
    return outputs[:, :-1], outputs[:, -1].contiguous()


def _embed(network: Network, inputs: Inputs, run: Run) -> Inputs:
    """The table, or the patches, of a frozen backbone. Each process computes its share, once."""
    assert isinstance(inputs, Loader)
    world, features = run.world, network.architecture.features
    if isinstance(network, PatchNetwork):
        with run.progress_bar(len(inputs), unit="input") as bar:
            return network.encoder.encode(inputs, world, bar.update)
    own = replace(inputs, values=inputs.values[world.rank :: world.size])
    table = torch.empty(0, features, dtype=torch.float32)
    with run.progress_bar(len(own), unit="input") as bar:
        if len(own):
            table = own.apply(network.to(world.device).eval().embed, world.device, bar.update)
    network.cpu()
    table = world.all_gather(table.to(world.device), torch.arange(len(inputs)))
    return Loader(table.cpu().numpy(), (features,))
