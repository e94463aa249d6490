"""Small seeded problems with a known answer."""

import numpy as np
import torch
from PIL import Image

from ordinal_ext.training import CNNPOR, ConvMPT

JOBS = ["grades", "dual", "minibatch"]
WORDS = ["low", "medium", "high"]


def graded_table(rows=120, seed=0):
    """Three grades, set by the first two of four columns."""
    X = np.random.default_rng(seed).normal(size=(rows, 4))
    return X, np.digitize(X[:, 0] + X[:, 1], [-0.6, 0.6])


def graded_images(count=60, seed=0):
    """uint8 `[N, 3, 12, 16]`. The grade sets the size of a bright square, anywhere in the image."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 3
    images = rng.integers(0, 60, (count, 3, 12, 16), dtype=np.uint8)
    for image, side in zip(images, 2 + 3 * y, strict=True):
        top, left = rng.integers(0, 12 - side), rng.integers(0, 16 - side)
        image[:, top : top + side, left : left + side] = 220
    return images, y


def graded_photos(folder, count=60, seed=0):
    images, y = graded_images(count, seed)
    return saved_photos(folder, images, prefix=seed), y


def spotted_photos(folder, count=40, seed=0):
    """Of 4 × 6 cells of 4 pixels, one is red in every second photo. Gives its line and column."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 2
    images = rng.integers(0, 60, (count, 3, 16, 24), dtype=np.uint8)
    spots = [(int(rng.integers(4)), int(rng.integers(6))) for _ in y]
    for image, label, (line, column) in zip(images, y, spots, strict=True):
        image[0, 4 * line : 4 * line + 4, 4 * column : 4 * column + 4] += np.uint8(190 * label)
    return saved_photos(folder, images, prefix=seed), y, spots


def saved_photos(folder, images, prefix=0):
    paths = [folder / f"{prefix}-{index}.png" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image.transpose(1, 2, 0)).save(path)
    return paths


def planted_bags(count=90, classes=2, seed=0):
    """Noise, in which a bag of class c > 0 has one row that is high in column c. Gives that row."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % classes
    bags = [rng.normal(size=(rng.integers(3, 12), 5)) for _ in y]
    planted = [int(rng.integers(len(bag))) for bag in bags]
    for bag, label, row in zip(bags, y, planted, strict=True):
        bag[row, label] += 8 if label or classes > 2 else 0
    return bags, y, planted


def saved_bags(folder, bags):
    paths = [folder / f"{index}.npy" for index in range(len(bags))]
    for path, bag in zip(paths, bags, strict=True):
        np.save(path, bag)
    return paths


def normalised_backbone(seed=0):
    """For `graded_table`, with both kinds of state that a run must keep: statistics and noise."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        layers = torch.nn.Linear(4, 16), torch.nn.BatchNorm1d(16), torch.nn.ReLU()
        return torch.nn.Sequential(*layers, torch.nn.Dropout(0.1))


def job(name, **settings):
    """An estimator and the arguments of its `fit`, for runs that other processes repeat."""
    if name in ("dual", "minibatch"):
        defaults = {"solver": name, "filters": 16, "window": 2, "batch_size": 32}
        defaults["max_iter"] = 40 if name == "dual" else 12
        data, held_out = planted_bags(91, classes=3)[:2], planted_bags(classes=3, seed=1)[:2]
        return ConvMPT(**{"random_state": 0, **defaults, **settings}), (*data, held_out)
    defaults = {"backbone": normalised_backbone(), "epochs": 12, "lr": 0.02}
    return CNNPOR(**{"random_state": 0, **defaults, **settings}), (
        *graded_table(),
        graded_table(seed=1),
    )


def same_weights(first, second):
    ours, theirs = first.network_.state_dict(), second.network_.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)
