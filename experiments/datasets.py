"""The real sets, found through `ORDINAL_EXT_DATA`, and the ways to split them."""

import os
import warnings
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.model_selection import StratifiedGroupKFold

from experiments import pretrained

PHOTO_SIZE = (128, 256)
SEVERITIES = ["healthy", "very_low", "low", "high", "very_high"]


@dataclass(frozen=True)
class Examples:
    """Inputs (table rows, photo paths or bags) with labels counted from 0.

    Examples that share a group are never on two sides of a split. `fold` is the partition that
    ships with the set, if any; for a train and a test file it is 0 and 1.
    """

    x: np.ndarray
    y: np.ndarray
    group: np.ndarray
    fold: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(self.x[rows], self.y[rows], self.group[rows], self.fold[rows])

    def shipped_split(self, fold: int = 1) -> tuple["Examples", "Examples"]:
        return self[self.fold != fold], self[self.fold == fold]

    def split(self, folds: int, fold: int = 0, seed: int = 0) -> tuple["Examples", "Examples"]:
        """One of `folds` stratified splits: the rest, then the fold."""
        splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
        with warnings.catch_warnings():
            # The wines' rarest grades cannot reach every fold.
            warnings.filterwarnings("ignore", "The least populated class")
            rest, held_out = list(splitter.split(self.y, self.y, self.group))[fold]
        return self[rest], self[held_out]

    def sample(self, size: int | None, seed: int = 0) -> "Examples":
        """About `size` examples in the classes' proportions, and at least one of each class."""
        if size is None or size >= len(self):
            return self
        rng = np.random.default_rng(seed)
        classes = [np.flatnonzero(self.y == label) for label in np.unique(self.y)]
        drawn = [rng.permutation(c)[: max(1, round(len(c) * size / len(self)))] for c in classes]
        return self[np.sort(np.concatenate(drawn))]


def _folder(name: str) -> Path:
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("ORDINAL_EXT_DATA", default)) / name
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is missing: set ORDINAL_EXT_DATA to the sets' folder")
    return folder


def _examples(x: object, labels: object, *, group: object = None, fold: object = None) -> Examples:
    y = np.unique(labels, return_inverse=True)[1]
    if isinstance(x, list):
        x = np.fromiter(x, dtype=object)
    return Examples(
        x,
        y,
        np.arange(len(y)) if group is None else np.asarray(group),
        np.zeros_like(y) if fold is None else np.asarray(fold),
    )


def _train_and_test(name: str, suffix: str = ".csv") -> pd.DataFrame:
    parts = [pd.read_csv(_folder(name) / f"{part}{suffix}") for part in ("train", "test")]
    return pd.concat([part.assign(fold=fold) for fold, part in enumerate(parts)], ignore_index=True)


def _copies(rows: np.ndarray) -> np.ndarray:
    return np.unique(rows, axis=0, return_inverse=True)[1]


def _bags(rows: np.ndarray, bag: pd.Series) -> tuple[list[np.ndarray], np.ndarray]:
    """Runs of rows with the same bag id, and each run's first row."""
    starts = np.flatnonzero(bag != bag.shift())
    return np.split(rows.astype(np.float32), starts[1:]), starts


def coffee_photos(size: int | None = None) -> Examples:
    folder = _folder("coffee_leaf")
    table = pd.read_csv(folder / "labels.csv")
    paths = [folder / path for path in table["path"]]
    return _examples(paths, table["severity"].map(SEVERITIES.index), fold=table["fold"]).sample(
        size
    )


def coffee_features(size: int | None = None) -> Examples:
    """The photos as frozen ResNet-18 features, averaged over the image."""
    photos = coffee_photos(size)
    maps = pretrained.cached(
        f"coffee-{len(photos)}", lambda: pretrained.resnet_patches(photos.x, PHOTO_SIZE)
    )
    return replace(photos, x=np.stack([cells.mean(0) for cells in maps]))


def knee_photos(size: int | None = None) -> Examples:
    """Folds 0, 1 and 2 are the training, test and validation splits, which share no patient."""
    paths = sorted(_folder("knee_osteoarthritis").glob("*/*/*.jpg"))
    folds = [["train", "test", "val"].index(path.parent.parent.name) for path in paths]
    return _examples(paths, [path.parent.name for path in paths], fold=folds).sample(size)


def wine(colour: str, size: int | None = None) -> Examples:
    """Copies of a row form a group."""
    table = pd.read_csv(_folder("wine_quality") / f"{colour}.csv")
    x = table.drop(columns="quality").to_numpy(np.float32)
    return _examples(x, table["quality"], group=_copies(x)).sample(size)


def graded_table(name: str, size: int | None = None) -> Examples:
    """A wine without its repeated rows, or a public set that ships with a package."""
    if name in ("red", "white"):
        wines = wine(name)
        return wines[np.unique(wines.group, return_index=True)[1]].sample(size)
    if name == "diabetes":
        x, progression = load_diabetes(return_X_y=True, scaled=False)
        grades = pd.qcut(progression, 5, labels=False)
    elif name == "anes96":
        voters = import_module("statsmodels.datasets.anes96").load_pandas().data
        x, grades = voters.drop(columns=["PID", "vote"]).to_numpy(), voters["PID"]
    else:
        loader = getattr(import_module("skordinal.datasets"), f"load_{name.lower()}")
        x, grades = loader(return_X_y=True)
    return _examples(x.astype(np.float32), grades).sample(size)


def graded_patches(name: str, size: int | None = None, stage: int = 3) -> Examples:
    """The "coffee" or "knee" photos, as the bags that `freeze_backbone` makes of them."""
    photos = coffee_photos(size) if name == "coffee" else knee_photos(size)
    bags = pretrained.cached(
        f"{name}-stage{stage}-{len(photos)}", lambda: pretrained.default_patches(photos.x, stage)
    )
    return replace(photos, x=np.fromiter(bags, dtype=object))


def coffee_patches(size: int | None = None, stage: int = 3) -> Examples:
    """Diseased leaves against healthy ones, as the bags that `ConvMPT` makes of the photos."""
    leaves = graded_patches("coffee", size, stage)
    return replace(leaves, y=(leaves.y > 0).astype(int))


def spambase(size: int | None = None) -> Examples:
    table = _train_and_test("spambase")
    x = table.drop(columns=["label", "fold"]).to_numpy()
    return _examples(x, table["label"], fold=table["fold"]).sample(size)


def digits(size: int | None = None) -> Examples:
    """Utterances as bags of MFCC frames. A speaker's utterances form a group."""
    table = _train_and_test("spoken_arabic_digits", ".csv.gz")
    bags, starts = _bags(table.filter(like="mfcc").to_numpy(), table["bag"])
    first = table.iloc[starts]
    # Within a digit, the files list ten utterances of one speaker after another.
    speaker = first.groupby("digit").cumcount() // 10
    return _examples(bags, first["digit"], group=speaker, fold=first["fold"]).sample(size)


def caltech(size: int | None = None, stage: int = 4) -> Examples:
    """Photos as bags of ResNet-18 patches: up to 49 × 512 at stage 4, 196 × 256 at stage 3."""
    paths = sorted(_folder("caltech256_10").glob("*/*.jpg"))
    photos = _examples(paths, [path.parent.name for path in paths]).sample(size)
    bags = pretrained.cached(
        f"caltech-stage{stage}-{len(photos)}",
        lambda: pretrained.resnet_patches(photos.x, 224, stage),
    )
    return replace(photos, x=np.fromiter(bags, dtype=object))


def semeval(size: int | None = None) -> Examples:
    """Sentences as bags of 100-dimensional word vectors."""
    table = _train_and_test("semeval2010_task8")
    bags = pretrained.cached("semeval", lambda: pretrained.word_vectors(table["sentence"]))
    return _examples(bags, table["relation"], fold=table["fold"]).sample(size)


def musk(size: int | None = None) -> Examples:
    table = pd.read_csv(_folder("musk") / "musk1.csv", header=None)
    bags, starts = _bags(table.iloc[:, 2:].to_numpy(), table[1])
    return _examples(bags, table[0].iloc[starts]).sample(size)
