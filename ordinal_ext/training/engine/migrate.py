"""Brings what earlier releases stored to today's form, as it is opened.

No other module knows the past. Format 1 is that of release 0.1, and format 2 that of 0.2.
"""

import importlib
import sys
import types
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import nn

from ordinal_ext.training.engine.archive import Header, Tensors
from ordinal_ext.training.engine.seen import Seen, bloom_filter

_TRAINING = "ordinal_ext.training"


def upgrade_model(header: Header, tensors: Tensors) -> None:
    if header["format_version"] == 1:
        if header["kind"] == "ConvMPT":
            header["architecture"] = {"activation": header["activation"]}
            kind, shape = "bags", tensors["scale.mean"].shape
        else:
            kind, shape = header["input_kind"], header["architecture"]["shape"]
        names, table = header["feature_names"], header["schema"]
        header["inputs"] = {"kind": kind, "shape": shape, "feature_names": names, "schema": table}
    if header["format_version"] <= 2:
        _upgrade_settings(header["kind"], header["settings"])
        _upgrade_network(header["kind"], header["settings"], header["architecture"])
        header["metadata"] = _upgrade_inputs(header["inputs"])
        header["seen"] = _seen(tensors.pop("fingerprints", None))


def upgrade_pickle(kind: str, state: dict[str, Any]) -> None:
    if state.setdefault("format_version", 2) > 2:
        return
    _upgrade_settings(kind, state)
    if "network_" not in state:
        return
    if isinstance(network := state["network_"], nn.Module):  # Release 0.1 pickled it whole.
        layout: Any = network.architecture
        own_backbone = network.backbone if kind == "CNNPOR" and layout.backbone is None else None
        state["network_"] = {
            "architecture": dict(vars(layout)),
            "tensors": dict(network.state_dict()),
            "backbone": own_backbone,
        }
        width, names = state.pop("n_features_in_", None), state.pop("feature_names_in_", None)
        state["inputs_"] = {
            "kind": state.pop("input_kind_", "bags"),
            "shape": [width] if width else layout.shape,
            "feature_names": None if names is None else names.tolist(),
            "schema": state.pop("_schema", None),
        }
    _upgrade_network(kind, state, state["network_"]["architecture"])
    state["metadata_"] = _upgrade_inputs(state["inputs_"])
    state["seen_"] = _seen(state.pop("fingerprints_", None))


def upgrade_checkpoint(header: Header, tensors: Tensors) -> None:
    """`chosen` makes the run go on as the release that began it would have."""
    if header["format_version"] > 2:
        return
    identity, chosen = header["identity"], header.setdefault("chosen", {})
    if header["format_version"] == 1:
        identity |= {"recipe": "auto", "pool_top": "auto", "pos_label": None}
        chosen |= {"recipe": "plain", "levels": []}
        name = "delta" if identity.get("solver") == "dual" else "top_negatives"
        for part in ("network", "best"):
            if f"{part}/carried" in tensors:
                tensors[f"{part}/{name}"] = tensors.pop(f"{part}/carried")
    elif any(name.endswith("head.blend") for name in tensors):
        identity["groups"] = None  # Its held-out rows were drawn without any.
    if identity.get("pos_label") is None:
        chosen["pos_label"] = identity["data"][-1][-1]
    chosen["final_norm"] = False
    # The command line listed every column of words here. The data's digest covers their encoding.
    identity.pop("categorical", None)


def _upgrade_settings(kind: str, settings: dict[str, Any]) -> None:
    """Any other setting that is missing has the behaviour of its default."""
    if kind == "CNNPOR":
        settings.setdefault("recipe", "plain")


def _upgrade_network(kind: str, settings: dict[str, Any], architecture: Header) -> None:
    if kind == "CNNPOR":
        architecture.setdefault("ranked", settings["C"] != 0)


def _upgrade_inputs(inputs: Header) -> dict[str, Any]:
    """Gives the model's metadata, which was the command line's record of its table."""
    names, table = inputs.pop("feature_names"), inputs.pop("schema")
    inputs["has_text_names"] = names is not None
    if inputs.get("encoding") is not None:
        names = inputs["encoding"].pop("names")
    inputs["names"] = names and (names if inputs["has_text_names"] else _as_text(names))
    if inputs.get("levels") is not None:
        inputs["pixel_range"] = [*(inputs["levels"] or (0.0, 255.0)), 0.0]
    return {} if table is None else {"table": table}


def _as_text(names: list[Any]) -> list[str]:
    return [str(name).removesuffix(".0") for name in names]


def _seen(fingerprints: Any) -> dict[str, Any] | None:
    """ConvMPT kept 60 bits of each bag's hash, which would confirm it."""
    if fingerprints is None:
        return None
    return asdict(Seen(bloom_filter(np.asarray(fingerprints)), len(fingerprints), dtype="float64"))


def alias_modules() -> None:
    """A pickle names each class by the private module that held it at the time."""
    for old, names in _MOVED.items():
        module = sys.modules[f"{_TRAINING}.{old}"] = types.ModuleType(f"{_TRAINING}.{old}")
        for name, place in names.items():
            home, _, today = f"{_TRAINING}.{place}".rpartition(".")
            cls = getattr(importlib.import_module(home), today)
            upgrade = _UPGRADES.get(place)
            setattr(module, name, cls if upgrade is None else _upgrading(cls, upgrade))


def _upgrading(cls: Any, upgrade: Callable[[dict[str, Any]], None]) -> type:
    """A class whose instances become one of `cls` as they are unpickled."""

    class Released(nn.Module):
        def __setstate__(self, state: dict[str, Any]) -> None:
            upgrade(state)
            self.__class__ = cls
            cls.__setstate__(self, state)

    return Released


def _add_architecture(state: dict[str, Any]) -> None:
    architecture = importlib.import_module(f"{_TRAINING}.convmpt.network").Architecture
    state["architecture"] = architecture(state.pop("activation"))


_MOVED = {
    "cnnpor.committee": {
        "BlendedHead": "cnnpor.ensemble.BlendedHead",
        "MemberLinear": "cnnpor.ensemble.MemberLinear",
        "MemberMLP": "cnnpor.ensemble.MemberMLP",
        "Waves": "cnnpor.ensemble.PeriodicEmbedding",
    },
    "_cnnpor": {"CNNPOR": "cnnpor.estimator.CNNPOR"},
    "_convmpt": {"ConvMPT": "convmpt.estimator.ConvMPT"},
    "_networks": {
        "Architecture": "cnnpor.network.Architecture",
        "OrdinalNetwork": "cnnpor.network.OrdinalNetwork",
        "LeNet": "backbones.LeNet",
        "MLP": "backbones.MLP",
    },
    "_pooling": {"BagNetwork": "convmpt.network.BagNetwork"},
    "_scaling": {"Standardise": "scaling.Standardise"},
}
_UPGRADES = {"convmpt.network.BagNetwork": _add_architecture}
