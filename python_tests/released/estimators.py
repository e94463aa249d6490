"""The fits whose pickles and checkpoints are stored. Their data and settings must never change."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from ordinal_ext.training import CNNPOR, ConvMPT

WORDS = ["low", "medium", "high"]
STOPPED_AFTER = 3  # of 6 epochs or rounds


def table(folder, seed):
    # NumPy promises the stream of RandomState, but not that of Generator.
    X = np.random.RandomState(seed).normal(size=(48, 4)).round(3)
    return X, np.digitize(X[:, 0] + X[:, 1], [-0.6, 0.6])


def frame(folder, seed):
    X, y = table(folder, seed)
    return pd.DataFrame(X, columns=list("abcd")), pd.Series(np.array(WORDS)[y])


def mixed_frame(folder, seed):
    """Categories in two spellings, and codes. Only the training rows have gaps."""
    X, y = frame(folder, seed)
    X["site"] = np.where(X["a"] > 0, "North", "south")
    X["code"] = np.arange(len(X)) % 3 * 10
    X.loc[5, "site"] = X.loc[5, "site"].upper()
    if seed == 0:
        X.loc[3, "b"], X.loc[4, "site"] = np.nan, None
    return X, y


def images(folder, seed):
    y = np.arange(24) % 3
    pixels = np.random.RandomState(seed).randint(0, 120, (24, 3, 4, 4))
    return (pixels + 60 * y[:, None, None, None]).astype(np.uint8), y


def photos(folder, seed):
    """A checkpoint knows photos by their bytes, which for PPM depend on no compressor."""
    pixels, y = images(folder, seed)
    paths = [folder / f"{seed}-{index}.ppm" for index in range(len(y))]
    for image, path in zip(pixels, paths, strict=True):
        Image.fromarray(image.transpose(1, 2, 0)).save(path)
    return paths, y


def deep_photos(folder, seed):
    """Grey, of 12 bits in 16."""
    pixels, y = images(folder, seed)
    paths = [folder / f"{seed}-{index}.pgm" for index in range(len(y))]
    for image, path in zip(pixels, paths, strict=True):
        path.write_bytes(b"P5 4 4 65535\n" + (image[0].astype(int) * 16).astype(">u2").tobytes())
    return paths, y


def bags(folder, seed, classes=3):
    random, y = np.random.RandomState(seed), np.arange(36) % classes
    arrays = [random.normal(size=(random.randint(3, 9), 5)).round(3) for _ in y]
    for bag, label in zip(arrays, y, strict=True):
        bag[random.randint(len(bag)), label] += 6
    return arrays, y


def bag_frames(folder, seed):
    arrays, y = bags(folder, seed, classes=2)
    return [pd.DataFrame(bag, columns=list("vwxyz")) for bag in arrays], np.array(["no", "yes"])[y]


def bag_files(folder, seed):
    arrays, y = bags(folder, seed, classes=2)
    paths = [folder / f"{seed}-{index}.npy" for index in range(len(y))]
    for bag, path in zip(arrays, paths, strict=True):
        np.save(path, bag.astype(np.float32))
    return paths, y


def backbone(inputs):
    """A user's module, with weights that need no random numbers."""
    linear = nn.Linear(inputs, 6)
    with torch.no_grad():
        for parameter in linear.parameters():
            steps = torch.arange(parameter.numel()).view_as(parameter)
            parameter.copy_((steps * 7 % 11 - 5) / (4 * inputs))
    return nn.Sequential(nn.Flatten(), linear, nn.Tanh())


def grader(**settings):
    return CNNPOR(**{"epochs": 6, "batch_size": 16, "random_state": 0, "device": "cpu"} | settings)


def pusher(**settings):
    """The QP is solved so closely that another solver finds the same answer."""
    fixed = {"filters": 12, "max_iter": 6, "tol": 1e-9, "batch_size": 16}
    return ConvMPT(**fixed | {"random_state": 0, "device": "cpu"} | settings)


class Fit(NamedTuple):
    model: Callable
    data: Callable
    validated: bool = False

    def run(self, model, folder):
        held_out = self.data(folder, seed=1) if self.validated else None
        return model.fit(*self.data(folder, seed=0), validation_data=held_out)

    def network_outputs(self, network, folder):
        return network(torch.tensor(self.data(folder, seed=2)[0][0])[None])

    def calibrate(self, model, folder):
        promise = {} if isinstance(model, CNNPOR) else {"fpr": 0.3}
        return model.calibrate(*self.data(folder, seed=3), **promise)

    def calibrated_outputs(self, model, folder):
        X = self.data(folder, seed=2)[0][:8]
        if isinstance(model, CNNPOR):
            return self.outputs(model, folder) | {"interval": model.predict_interval(X, 0.8)}
        return self.outputs(model, folder) | {
            "margins": model.margins(X),
            "predict_proba": model.predict_proba(X),
            "promise_": model.promise_,
        }

    def outputs(self, model, folder):
        """What a fitted model gives for new inputs, and what it shows of itself."""
        X = self.data(folder, seed=2)[0][:8]
        common = {
            "predict": model.predict(X),
            "classes_": model.classes_,
            "feature_names_in_": getattr(model, "feature_names_in_", None),
            "history_": model.history_,
            "best_epoch_": model.best_epoch_,
            "settings_": model.settings_,
        }
        if isinstance(model, CNNPOR):
            return common | {
                "predict_proba": model.predict_proba(X),
                "rank_score": model.rank_score(X),
                "order_": model.order_,
            }
        return common | {
            "decision_function": model.decision_function(X),
            "witnesses": model.witnesses(X[:2]),
            "transform": model.transform(X[:2]),
            **{name: getattr(model, name) for name in ("coef_", "threshold_", "C1_", "n_iter_")},
            "dual_coef_": getattr(model, "dual_coef_", None),
        }


_SMALL = {
    "paper": Fit(
        lambda: grader(backbone=backbone(4), pairs="aligned", reduction="sum", paired=True), table
    ),
    "module-frame": Fit(
        lambda: grader(backbone=backbone(4), order=WORDS, class_weight={"low": 2.0}, patience=5),
        frame,
        validated=True,
    ),
    "module-images": Fit(lambda: grader(backbone=backbone(48), class_weight="balanced"), images),
    "frozen-photos": Fit(lambda: grader(backbone=backbone(48), freeze_backbone=True), photos),
    "dual-arrays": Fit(lambda: pusher(window=2), bags, validated=True),
    "dual-frames": Fit(lambda: pusher(activation="tanh", C1=0.5), bag_frames),
    "dual-files": Fit(pusher, bag_files),
    "minibatch-arrays": Fit(lambda: pusher(solver="minibatch", top_k=2), bags),
    "minibatch-files": Fit(
        lambda: pusher(solver="minibatch", activation=None), bag_files, validated=True
    ),
}
_CALIBRATED = {
    "module-table": Fit(lambda: grader(backbone=backbone(4), decode="kappa"), table),
    "plain-bags": Fit(lambda: grader(recipe="plain", filters=4, window=2, pool_top=2), bags),
    "top-pooling": Fit(lambda: pusher(pool_top=3, pos_label="no"), bag_frames),
    "patches": Fit(lambda: pusher(backbone=nn.AvgPool2d(2)), deep_photos),
}
_LARGE = {
    "mixed-frame": Fit(lambda: grader(order=WORDS, categorical=["code"]), mixed_frame),
    "frozen-patches": Fit(
        lambda: grader(backbone=nn.AvgPool2d(2), freeze_backbone=True, filters=4), photos
    ),
}
_MLP = Fit(lambda: grader(order=WORDS, decode="median"), frame, validated=True)

PICKLED = {
    "0.1.0": _SMALL | {"mlp-frame": _MLP, "lenet-images": Fit(grader, images)},
    "0.2.0": _CALIBRATED | {"mixed-frame": _LARGE["mixed-frame"]},
}
# Calibrated, then saved. The first release's model files are the command line's.
SAVED = {"0.2.0": _CALIBRATED | {"frozen-patches": _LARGE["frozen-patches"]}}
# `network_` alone, as `torch.save` pickles it.
NETWORKS = {"0.2.0": {"plain-bags": _CALIBRATED["plain-bags"], "ensemble": Fit(grader, table)}}
# The command line's checkpoints add the MLP on a table.
CHECKPOINTED = {
    "0.1.0": _SMALL
    | {
        "lenet-photos": Fit(grader, photos),
        "unseeded": Fit(lambda: grader(backbone=backbone(4), random_state=None), table),
    },
    "0.2.0": {name: _CALIBRATED[name] for name in ("module-table", "top-pooling", "patches")},
}
UNFITTED = {release: {"CNNPOR": _MLP, "ConvMPT": _SMALL["dual-arrays"]} for release in PICKLED}
