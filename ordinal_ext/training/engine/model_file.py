"""The stored forms of a fitted estimator: its file, and its pickle. Neither names our modules."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import nn

from ordinal_ext import settings
from ordinal_ext.data import labels
from ordinal_ext.data.schema import Schema
from ordinal_ext.training.engine import archive, migrate
from ordinal_ext.training.engine.archive import Header, Tensors
from ordinal_ext.training.engine.seen import Seen

_FILTERS = ("example_bits", "group_bits")  # of `Seen`, which a file holds as tensors


class StoredModel(settings.CommonSettings, BaseEstimator, ABC):  # type: ignore[misc]
    """A method gives `network_`, a way to lay it out again, and the names of its other attributes.

    The network has a dataclass `architecture`, and `users_backbone`: a module, or None.
    """

    _kind: ClassVar[str]
    _stored_labels: ClassVar[tuple[str, ...]] = ("classes_",)
    _stored_arrays: ClassVar[tuple[str, ...]] = ()  # Each may be absent.

    network_: Any
    inputs_: Schema
    seen_: Seen | None
    metadata_: dict[str, Any]  # the caller's own notes, as JSON
    classes_: labels.Labels
    settings_: dict[str, Any]
    history_: list[dict[str, float]]
    best_epoch_: int | None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file, atomically. `load` reads it."""
        check_is_fitted(self)
        header: Header = {
            "kind": self._kind,
            "settings": settings.settings_to_json(self),
            "device": "cpu" if str(self.device) == "cpu" else "auto",
            "inputs": self.inputs_.to_json(),
            "architecture": asdict(self.network_.architecture),
            **{name[:-1]: labels.to_json(getattr(self, name)) for name in self._stored_labels},
            "chosen": self.settings_,
            "history": self.history_,
            "best_epoch": self.best_epoch_,
            "seen": self.seen_ and asdict(self.seen_),
            "metadata": self.metadata_,
        }
        present = [name for name in self._stored_arrays if hasattr(self, name)]
        arrays = {name[:-1]: torch.tensor(getattr(self, name)) for name in present}
        for name in _FILTERS if self.seen_ else ():
            arrays[f"seen.{name}"] = torch.tensor(np.frombuffer(header["seen"].pop(name), np.uint8))
        archive.write(path, header, self.network_.state_dict() | arrays)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self), format_version=archive.FORMAT_VERSION)
        if "network_" in state:
            state["network_"], state["inputs_"] = _take_apart(self.network_), self.inputs_.to_json()
            state["seen_"] = self.seen_ and asdict(self.seen_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        migrate.upgrade_pickle(self._kind, state)
        del state["format_version"]
        self.__dict__ = {
            name: each.default for name, each in settings.settings_of(type(self)).items()
        }
        self.__dict__ |= state
        if "network_" in state:
            self.seen_ = state["seen_"] and Seen(**state["seen_"])
            self._restore(state["inputs_"], **state["network_"])

    @abstractmethod
    def _empty_network(
        self, architecture: Header, tensors: Tensors, backbone: nn.Module | None
    ) -> nn.Module:
        """The stored network's layout, with no memory taken for a size that is merely declared."""

    def _restore(
        self, inputs: Header, architecture: Header, tensors: Tensors, backbone: nn.Module | None
    ) -> None:
        self.inputs_ = Schema.from_json(inputs)
        # Building a layer draws random numbers, which are the caller's.
        with torch.random.fork_rng([]), torch.inference_mode(False):
            self.network_ = self._empty_network(architecture, tensors, backbone).eval()
            _check_tensors(self.network_.state_dict(), tensors)
            self.network_.load_state_dict(tensors, assign=True)


Model = TypeVar("Model", bound=StoredModel)


def read_model(
    path: str | os.PathLike[str],
    kinds: Iterable[type[Model]],
    backbone: nn.Module | None,
    device: str | torch.device | None,
) -> Model:
    if not isinstance(backbone, nn.Module | None):
        raise ValueError(f"backbone must be an nn.Module, not {backbone!r}")
    with archive.file_errors(path, "model", "give the whole file that training saved"):
        header, tensors = archive.read(path)
        kind = next((kind for kind in kinds if kind._kind == header["kind"]), None)
        if kind is None:
            raise ValueError(f"it holds a {header['kind']}")
        migrate.upgrade_model(header, tensors)
        model = kind(**settings.settings_from_json(kind, header["settings"]))
        model.device = device or ("cpu" if header["device"] == "cpu" else "auto")
        for name in kind._stored_labels:
            setattr(model, name, labels.from_json(header[name[:-1]]))
        if not np.array_equal(model.classes_, np.sort(model.classes_)):
            raise ValueError("its classes are not sorted")
        for name in kind._stored_arrays:
            if name[:-1] in tensors:
                setattr(model, name, tensors.pop(name[:-1]).numpy())
        for name in _FILTERS:
            if f"seen.{name}" in tensors:
                header["seen"][name] = tensors.pop(f"seen.{name}").numpy().tobytes()
        model.seen_ = None if header["seen"] is None else Seen(**header["seen"])
        model.metadata_ = dict(header["metadata"])
        model._restore(header["inputs"], header["architecture"], tensors, backbone)
        if backbone is not None:
            model.set_params(backbone=backbone)
        settings.check_settings(model)
        model.settings_, model.best_epoch_ = dict(header["chosen"]), header["best_epoch"]
        model.history_ = [dict(record) for record in header["history"]]
    return model


def _take_apart(network: Any) -> dict[str, Any]:
    return {
        "architecture": asdict(network.architecture),
        "tensors": dict(network.state_dict()),
        "backbone": network.users_backbone,
    }


def _check_tensors(expected: Tensors, stored: Tensors) -> None:
    for name in sorted(expected.keys() | stored.keys()):
        wanted, found = (
            f"{group[name].dtype} {list(group[name].shape)}" if name in group else "absent"
            for group in (expected, stored)
        )
        if wanted != found:
            raise ValueError(f"tensor {name} is {found} in the file, but {wanted} in the network")
