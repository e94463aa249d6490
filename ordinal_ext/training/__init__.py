"""The two papers' methods as scikit-learn classifiers. Only the names in `__all__` are public."""

import os

import torch

try:
    from ordinal_ext.training.cnnpor.estimator import CNNPOR
    from ordinal_ext.training.convmpt.estimator import ConvMPT
    from ordinal_ext.training.engine import migrate
    from ordinal_ext.training.engine.model_file import read_model
except ModuleNotFoundError as error:
    _missing = (error.name or "").partition(".")[0]
    if _missing not in {"sklearn", "pandas", "PIL", "safetensors", "tqdm"}:
        raise
    raise ModuleNotFoundError(
        f"ordinal_ext.training needs {_missing}; run: pip install 'ordinal-ext[train]'",
        name=error.name,
    ) from None

__all__ = ["CNNPOR", "ConvMPT", "load"]

# A pickle names its class by this path.
CNNPOR.__module__ = ConvMPT.__module__ = __name__
migrate.alias_modules()


def load(
    path: str | os.PathLike[str],
    *,
    backbone: torch.nn.Module | None = None,
    device: str | torch.device | None = None,
) -> CNNPOR | ConvMPT:
    """The fitted estimator that `save` wrote. Runs no pickled code and needs no network.

    A model trained on your own module takes a `backbone` of the same architecture, which is copied.
    `device` is where the model predicts: by default the CPU if it was set so, or else `"auto"`.
    Raises `ValueError` for a file that is missing, damaged or not a model.
    """
    kinds: list[type[CNNPOR | ConvMPT]] = [CNNPOR, ConvMPT]
    return read_model(path, kinds, backbone, device)
