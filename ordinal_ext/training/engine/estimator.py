"""What both estimators share: reading inputs, the start and end of a `fit`, and what it saw."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ordinal_ext import settings
from ordinal_ext.data.datasets import Dataset
from ordinal_ext.data.groups import Groups, check_distinct_files, check_groups
from ordinal_ext.data.labels import Labels, to_json
from ordinal_ext.data.schema import ReadOptions
from ordinal_ext.training.engine.archive import digest
from ordinal_ext.training.engine.checkpoint import Checkpoint, Progress
from ordinal_ext.training.engine.loop import Run
from ordinal_ext.training.engine.model_file import StoredModel
from ordinal_ext.training.engine.seen import Seen
from ordinal_ext.training.engine.world import World, choose_device


class Estimator(ClassifierMixin, StoredModel):  # type: ignore[misc]
    """A classifier whose learnt state is `network_`, kept on the CPU between calls."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        lines = [f"    {name}: {each.help}" for name, each in settings.settings_of(cls).items()]
        cls.__doc__ = "\n    ".join([cls.__doc__ or "", "Args:", *lines])

    def seen_in_training(self, X: Any, groups: Any = None) -> float:
        """An estimate of the share of these examples that `fit` saw, or whose groups it saw.

        It is 0 where chance explains the matches, as it does for any few.
        """
        dataset = self._read(X)
        checked = check_groups(groups, len(dataset))
        if self.seen_ is None:
            return 0.0
        return max(self.seen_.share_of_examples(dataset), self.seen_.share_of_groups(checked))

    @property
    def n_groups_(self) -> int | None:
        return None if self.seen_ is None else self.seen_.n_groups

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

    @abstractmethod
    def _read_options(self) -> ReadOptions: ...

    def _read(self, X: Any) -> Dataset:
        check_is_fitted(self)
        options = self._read_options()
        return self.inputs_.read(X, "the bags" if options.bags_only else "X", options)

    def _read_held_out(self, X: Any, groups: Any) -> tuple[Dataset, Groups | None]:
        """Examples on which a promise can rest."""
        dataset = self._read(X)
        checked = check_groups(groups, len(dataset))
        check_distinct_files(dataset)
        if self.seen_ is None:
            return dataset, checked
        remedy = "so no promise would hold for new ones; calibrate on"
        if share := self.seen_.share_of_examples(dataset):
            raise ValueError(
                f"about {share:.0%} of these examples were used in training, {remedy} examples "
                "that training never saw, even for validation"
            )
        if checked is None and self.n_groups_ is not None:
            raise ValueError(
                "the model was fitted with groups, so calibrate needs them too; "
                "pass groups=, or --group"
            )
        if share := self.seen_.share_of_groups(checked):
            raise ValueError(
                f"about {share:.0%} of these examples are of groups that were used in training, "
                f"{remedy} other groups, whose ids differ from training's"
            )
        return dataset, checked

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
                World.joined(device) as world,
            ):
                yield world
        except BaseException:
            self.__dict__ = before
            raise

    def _start_run(
        self,
        world: World,
        datasets: Sequence[Dataset],
        targets: Tensor,
        groups: Groups | None,
        content: Iterable[Any],
        *,
        splits: bool = False,
    ) -> Run:
        """`content` is all else that the result depends on. It is read only for a checkpoint.

        The groups count among that if the method `splits` its training set.
        """
        check_distinct_files(datasets[0])
        self.seen_, self.metadata_ = Seen.of(datasets, groups), {}
        drawn = int(check_random_state(self.random_state).randint(2**31))
        stored, labels = settings.settings_to_json(self), digest([targets])
        grouping = digest([groups.codes]) if groups and splits else None
        asked = labels, stored, grouping, digest([self.seen_.example_bits])
        requests, seeds = zip(*world.all_gather_object((asked, drawn)), strict=True)
        if requests.count(asked) < world.size:
            raise ValueError("every process must call fit with the same, whole data and settings")
        if self.checkpoint is None:
            return Run(world, seeds[0], self.patience, None, bool(self.verbose))
        classes = to_json(self.classes_)["values"]
        data = [labels, world.on_rank_zero(lambda: digest(content)), classes]
        identity = {"estimator": self._kind, **stored, "groups": grouping, "data": data}
        checkpoint = Checkpoint(self.checkpoint, identity, seeds[0], world)
        run = Run(world, checkpoint.seed, self.patience, checkpoint, bool(self.verbose))
        self.inputs_.set_levels(run.choose("levels", self.inputs_.levels), datasets)
        return run

    def _finish_run(self, progress: Progress) -> None:
        self.network_.cpu().eval()
        self.best_epoch_, self.history_ = progress.best_epoch, progress.history

    def _predictor(self) -> tuple[Any, torch.device]:
        """The network on the device that predicts. Predicting never involves other processes."""
        check_is_fitted(self)
        network, device = self.network_, choose_device(self.device)
        return network if device.type == "cpu" else copy.deepcopy(network).to(device), device
