"""Brings what the first release stored up to date: files of format 1, and pickles."""

import importlib
import sys
from typing import Any

from torch import Tensor

# Its pickles name classes by the private modules that held them.
_MOVED = {
    "_cnnpor": "cnnpor.estimator",
    "_convmpt": "convmpt.estimator",
    "_load": "",
    "_networks": "cnnpor.network",
    "_pooling": "convmpt.network",
    "_scaling": "scaling",
}


def alias_modules() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"{__package__}.{old}"] = importlib.import_module(f".{new}", __package__)


def upgrade_pickle(state: dict[str, Any]) -> None:
    """Gather the attributes that described the inputs."""
    width, names = state.pop("n_features_in_", None), state.pop("feature_names_in_", None)
    state["inputs_"] = {
        "kind": state.pop("input_kind_", "bags"),
        "shape": [width] if width else state["network_"].architecture.shape,
        "feature_names": None if names is None else names.tolist(),
        "schema": state.pop("_schema", None),
    }


def upgrade_model(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    if header["kind"] == "ConvMPT":
        header["architecture"] = {"activation": header["activation"]}
        kind, shape = "bags", tensors["scale.mean"].shape
    else:
        kind, shape = header["input_kind"], header["architecture"]["shape"]
    names, schema = header["feature_names"], header["schema"]
    header["inputs"] = {"kind": kind, "shape": shape, "feature_names": names, "schema": schema}


def upgrade_checkpoint(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """ConvMPT's solvers kept their state under one name."""
    name = "delta" if header["identity"].get("solver") == "dual" else "top_negatives"
    for group in ("network", "best"):
        if f"{group}/carried" in tensors:
            tensors[f"{group}/{name}"] = tensors.pop(f"{group}/carried")
