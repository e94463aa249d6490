"""What both estimators share: the start and the end of a `fit`, and the device that predicts."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ordinal_ext import settings
from ordinal_ext.training.engine.archive import digest
from ordinal_ext.training.engine.checkpoint import Checkpoint, Progress
from ordinal_ext.training.engine.loop import Run
from ordinal_ext.training.engine.model_file import StoredModel
from ordinal_ext.training.engine.world import World, choose_device
from ordinal_ext.training.labels import Labels, to_json


class Estimator(ClassifierMixin, StoredModel):  # type: ignore[misc]
    """A classifier whose learnt state is `network_`, kept on the CPU between calls."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        lines = [f"    {name}: {each.help}" for name, each in settings.settings_of(cls).items()]
        cls.__doc__ = "\n    ".join([cls.__doc__ or "", "Args:", *lines])

    @property
    def n_features_in_(self) -> int:
        if len(self.inputs_.shape) > 1:
            raise AttributeError("a model of images has no n_features_in_")
        return self.inputs_.columns

    @property
    def feature_names_in_(self) -> Labels:
        if self.inputs_.feature_names is None:
            raise AttributeError("the model was fitted without feature names")
        return np.array(self.inputs_.feature_names, dtype=object)

    @contextmanager
    def _fitting(self, validation_data: Any) -> Iterator[World]:
        """Start afresh, in torch's ordinary modes. A fit that fails leaves the model as it was."""
        settings.check_settings(self)
        if validation_data is None and self.patience is not None:
            raise ValueError("patience needs validation data to watch; give some, or leave it out")
        if validation_data is not None and not (
            isinstance(validation_data, tuple | list) and len(validation_data) == 2
        ):
            raise ValueError("validation_data must be a pair (X, y)")
        device, before = choose_device(self.device), dict(vars(self))
        self.__dict__ = {name: value for name, value in before.items() if not name.endswith("_")}
        try:
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast(device.type, enabled=False),
                torch.cuda.device(device.index if device.type == "cuda" else -1),
            ):
                yield World.current(device)
        except BaseException:
            self.__dict__ = before
            raise

    def _start_run(self, world: World, targets: Tensor, data: Iterable[Any]) -> Run:
        """`data` is all else that the result depends on. It is read only for a checkpoint."""
        drawn = int(check_random_state(self.random_state).randint(2**31))
        stored, labels = settings.settings_to_json(self), digest([targets])
        *asked, seeds = zip(*world.all_gather_object((labels, stored, drawn)), strict=True)
        if any(values.count(values[0]) < world.size for values in asked):
            raise ValueError("every process must call fit with the same, whole data and settings")
        if self.checkpoint is None:
            return Run(world, seeds[0], self.patience, None, bool(self.verbose))
        classes = to_json(self.classes_)["values"]
        content = [labels, world.on_rank_zero(lambda: digest(data)), classes]
        identity = {"estimator": self._kind, **stored, "data": content}
        released = settings.released_settings(type(self))
        checkpoint = Checkpoint(self.checkpoint, identity, released, seeds[0], world)
        return Run(world, checkpoint.seed, self.patience, checkpoint, bool(self.verbose))

    def _finish_run(self, progress: Progress) -> None:
        self.network_.cpu().eval()
        self.best_epoch_, self.history_ = progress.best_epoch, progress.history

    def _predictor(self) -> tuple[Any, torch.device]:
        """The network on the device that predicts. Predicting never involves other processes."""
        check_is_fitted(self)
        network, device = self.network_, choose_device(self.device)
        return network if device.type == "cpu" else copy.deepcopy(network).to(device), device
