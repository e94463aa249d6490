"""What a model takes. It is learnt from the inputs of `fit`, and turns all inputs into datasets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.data import ranges
from ordinal_ext.data.arrays import check_finite, check_numbers, spaced
from ordinal_ext.data.bags import Bags
from ordinal_ext.data.cells import as_text
from ordinal_ext.data.datasets import Dataset, Images, Table
from ordinal_ext.data.encoding import Encoding, Origin, learn_encoding, read_columns
from ordinal_ext.data.images import find_levels, typical_size
from ordinal_ext.data.kinds import Kind, as_frame, classify, holds_bags
from ordinal_ext.data.names import ColumnIndex
from ordinal_ext.data.photos import PhotoFiles
from ordinal_ext.data.ranges import PixelRange, Ranges
from ordinal_ext.settings import MAX_IMAGE_SIDE


@dataclass(frozen=True)
class ReadOptions:
    """What an estimator says about its inputs."""

    model: str = "the model"  # for messages
    bags_only: bool = False  # whether every example is a bag, or a photo that becomes one
    categorical: Sequence[str | int] = ()
    features_key: str | None = None
    num_workers: int = 0
    resize: bool = False  # whether image arrays may have another size than the model's


@dataclass
class Schema(ABC):
    """There is a subclass for each kind of input. It is stored as JSON."""

    kind: ClassVar[Kind]
    noun: ClassVar[str]

    shape: tuple[int, ...]  # of a row's features, or of an image as the network sees it
    names: list[str] | None = None  # of the columns, if `fit` had data frames
    has_text_names: bool = False
    encoding: Encoding | None = None
    ranges: Ranges | None = None
    pixel_range: PixelRange | None = None
    levels: list[float] | None = None  # the black and white of photos of more than 8 bits

    @staticmethod
    def learn(X: Any, options: ReadOptions) -> tuple["Schema", Dataset]:
        """The schema of the training inputs, and their dataset. Images keep their own size."""
        bags = options.bags_only or holds_bags(X)
        kind, given = classify(X, "X", bags=bags)
        if options.categorical and as_frame(given[0] if bags else given) is None:
            raise ValueError(
                "categorical names columns of data frames; give those, or leave it out"
            )
        return _SCHEMAS[kind]._learn(given, options)

    def read(self, X: Any, name: str, options: ReadOptions, like: Dataset | None = None) -> Dataset:
        """More inputs, which must be like those of `fit`. Validation data is `like` its dataset."""
        kind, given = classify(X, name, bags=options.bags_only or self.kind == "bags")
        if kind != self.kind:
            verb = "are" if options.bags_only else "is"
            raise ValueError(
                f"{name} {verb} {_SCHEMAS[kind].noun}, but the model takes {self.noun}"
            )
        return self._read(given, name, options, like)

    def resize(self, size: Sequence[int], dataset: Dataset) -> None:
        """Set the height and width at which the network sees images, also for their dataset."""
        self.shape = dataset.shape = (self.shape[0], *map(int, size))

    def set_levels(self, levels: list[float] | None, datasets: Sequence[Dataset]) -> None:
        """Read photos with a black and white that were found before."""
        for dataset in datasets:
            if isinstance(dataset, PhotoFiles) and dataset.levels != levels:
                self.levels = dataset.levels = levels or []
                self.pixel_range = None

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Schema":
        fields: dict[str, Any] = dict(stored, shape=tuple(stored["shape"]))
        if fields.get("encoding") is not None:
            fields["encoding"] = Encoding(**fields["encoding"])
        schema = _SCHEMAS[fields.pop("kind")](**fields)
        schema._check_stored()
        return schema

    @property
    def columns(self) -> int:
        """A categorical column makes several features, so this may differ from `shape[0]`."""
        return self.shape[0] if self.encoding is None else len(self.encoding.words)

    @property
    def feature_names(self) -> list[str] | None:
        """As scikit-learn has them: only if all were text."""
        return self.names if self.has_text_names else None

    @property
    def categories(self) -> list[list[str] | None] | None:
        """Each column's, or None for one of numbers."""
        return None if self.encoding is None else self.encoding.words

    @classmethod
    @abstractmethod
    def _learn(cls, given: Any, options: ReadOptions) -> tuple["Schema", Dataset]: ...

    @abstractmethod
    def _read(
        self, given: Any, name: str, options: ReadOptions, like: Dataset | None
    ) -> Dataset: ...

    def _check_stored(self) -> None:
        if len(self.shape) != (1 if isinstance(self, _Columns) else 3):
            raise ValueError(f"inputs of kind {self.kind!r} cannot have the shape {self.shape}")
        if self.names is not None:
            distinct = {name for name in self.names if isinstance(name, str)}
            if not len(distinct) == len(self.names) == self.columns:
                raise ValueError("its feature names do not fit its network")
        shapes = {"levels": (2,), "pixel_range": (3,), "ranges": (2, *self.shape)}
        for name, shape in shapes.items():
            stored = getattr(self, name)
            if stored and (np.shape(stored) != shape or np.asarray(stored).dtype.kind != "f"):
                raise ValueError(f"its record of the inputs' {name} is damaged")


def match_columns(present: Sequence[Any], wanted: Sequence[Any], source: str) -> list[int]:
    """Where each wanted name stands. Case and spacing count only where they tell two apart."""
    names = list(map(as_text, wanted))
    columns = ColumnIndex(map(as_text, present), source).match(names)
    if None in columns:
        name = names[columns.index(None)]
        raise ValueError(f"{source} lacks the column {name!r}, which the model needs")
    return [column for column in columns if column is not None]


class _Columns(Schema):
    """What tables and bags share: their rows may come as data frames."""

    @classmethod
    def _learn_frame(
        cls, frame: pd.DataFrame, origin: Origin, options: ReadOptions
    ) -> tuple[Schema, Table]:
        names = list(map(as_text, frame.columns))
        match_columns(names, names, origin.source)
        for name in options.categorical:
            if as_text(name) not in names:
                raise ValueError(
                    f"categorical names {name!r}, which is no column of {origin.source}"
                )
        listed = set(match_columns(names, options.categorical, origin.source))
        encoding, values = learn_encoding(frame, listed, origin)
        table = encoding.encode(values)
        has_text_names = all(isinstance(name, str) for name in frame.columns)
        schema = cls(table.shape, names, has_text_names, encoding, ranges.find_ranges(table.values))
        return schema, table

    def _select(self, frame: pd.DataFrame, name: str, options: ReadOptions) -> pd.DataFrame:
        """A model that was fitted without names takes the columns by position."""
        frame = _select(frame, self.names, name)
        self._check_width(frame.shape[1], self.columns, name, options)
        return frame

    def _encode(self, values: NDArray[np.float64]) -> Table:
        return Table(values) if self.encoding is None else self.encoding.encode(values)

    def _check_ranges(self, table: Table, name: str) -> None:
        if self.ranges:
            ranges.check_ranges(table.values, self.ranges, name, self._title)

    def _title(self, feature: int) -> str:
        column = feature if self.encoding is None else self.encoding.sources[feature]
        if self.names is None:
            return f"column {column} (counted from 0)"
        name = self.names[column]
        return f"column {name!r}" if self.has_text_names else f"column {name}"

    @staticmethod
    def _check_width(found: int, wanted: int, name: str, options: ReadOptions) -> None:
        if found != wanted:
            raise ValueError(
                f"{name} has {found} features, but {options.model} is expecting {wanted} features "
                "as input"
            )


class TableSchema(_Columns):
    kind, noun = "table", "a table"

    @classmethod
    def _learn(cls, given: Any, options: ReadOptions) -> tuple[Schema, Dataset]:
        if isinstance(given, pd.DataFrame):
            return cls._learn_frame(given, Origin(given, "X"), options)
        table = Table(check_numbers(given, "X"))
        return cls(table.shape, ranges=ranges.find_ranges(table.values)), table

    def _read(self, given: Any, name: str, options: ReadOptions, like: Dataset | None) -> Dataset:
        if isinstance(given, pd.DataFrame):
            given = self._select(given, name, options)
        elif any(categories is not None for categories in self.categories or ()):
            self._check_width(given.shape[1], self.columns, name, options)
            given = pd.DataFrame(given)
            check_finite(np.where(given.isna(), np.nan, 0), name)
        if isinstance(given, pd.DataFrame):
            origin = Origin(given, name)
            table, name = self._encode(read_columns(given, self.categories, origin)), origin.source
        else:
            table = Table(given)
        table.values = check_numbers(table.values, name)
        self._check_width(table.values.shape[1], self.shape[0], name, options)
        if isinstance(like, Table):
            ranges.check_validation_scale(like.values[:, None], table.values[:, None])
        self._check_ranges(table, name)
        return table


class BagSchema(_Columns):
    kind, noun = "bags", "rows of features"

    @classmethod
    def _learn(cls, given: Any, options: ReadOptions) -> tuple[Schema, Dataset]:
        if not (frames := _frames_among(given)):
            bags = Bags(given, options.features_key)
            return cls(bags.shape), bags
        names = next(iter(frames.values())).columns.tolist()
        frames = {index: _select(bag, names, f"bag {index}") for index, bag in frames.items()}
        schema, table = cls._learn_frame(*_join(frames, "the bags"), options)
        return schema, Bags(_put_back(given, frames, table), options.features_key)

    def _read(self, given: Any, name: str, options: ReadOptions, like: Dataset | None) -> Dataset:
        table, source = None, name
        if frames := _frames_among(given):
            frames = {i: self._select(bag, f"bag {i}", options) for i, bag in frames.items()}
            joined, origin = _join(frames, name)
            values = read_columns(joined, self.categories, origin)
            self._check_present(values, _starts(frames), origin)
            table, source = self._encode(values), origin.source
            given = _put_back(given, frames, table)
        bags = Bags(given, options.features_key)
        if bags.width != self.shape[0]:
            raise ValueError(
                f"the bags have {bags.width} features, but {options.model} is expecting "
                f"{self.shape[0]}"
            )
        if isinstance(like, Bags):
            ranges.check_validation_scale(_sample_rows(like, 256), _sample_rows(bags, 64))
        if table is not None:
            self._check_ranges(table, source)
        return bags

    def _check_present(self, values: NDArray[Any], starts: NDArray[Any], origin: Origin) -> None:
        """A bag is judged by its most unusual rows, which no filled-in value can stand for."""
        columns = self.encoding.complete if self.encoding else []
        absent = np.logical_and.reduceat(np.isnan(values)[:, columns], starts[:-1])
        for bag, column in np.argwhere(absent)[:1]:
            raise ValueError(
                f"{origin.cell(starts[bag], columns[column])}: this bag has no value in a column "
                "that training always had; fill it in, or leave the bag out"
            )


class ImageSchema(Schema):
    kind, noun = "array", "an image array"

    @classmethod
    def _learn(cls, given: Any, options: ReadOptions) -> tuple[Schema, Dataset]:
        values = check_numbers(given, "X")
        pixel_range = ranges.find_pixel_range(ranges.image_ends(values))
        return cls(values.shape[1:], pixel_range=pixel_range), Images(values, values.shape[1:])

    def _read(self, given: Any, name: str, options: ReadOptions, like: Dataset | None) -> Dataset:
        values = check_numbers(given, name)
        found = values.shape[1:]
        if found != self.shape and (found[0] != self.shape[0] or not options.resize):
            raise ValueError(
                f"{name} holds images of shape {found}, but the model takes {self.shape}"
            )
        if self.pixel_range:
            ranges.check_pixel_range(ranges.image_ends(values), self.pixel_range, name)
        return Images(values, self.shape)


class PhotoSchema(Schema):
    kind, noun = "photos", "paths of photos"

    @classmethod
    def _learn(cls, given: Any, options: ReadOptions) -> tuple[Schema, Dataset]:
        levels, shape = find_levels(given), (3, *typical_size(given))
        sample = given[spaced(len(given), 256)] if levels else given[:1]
        pixel_range = ranges.find_pixel_range(_photo_ends([find_levels([p]) for p in sample]))
        schema = cls(shape, pixel_range=pixel_range, levels=levels)
        return schema, PhotoFiles(given, shape, levels, options.num_workers)

    def _read(self, given: Any, name: str, options: ReadOptions, like: Dataset | None) -> Dataset:
        if self.pixel_range:
            self._check_scale(given, self.pixel_range)
        return PhotoFiles(given, self.shape, self.levels or [], options.num_workers)

    def _check_scale(self, paths: list[str], trained: PixelRange) -> None:
        levels = [find_levels([path]) for path in paths]
        if self.levels:
            ranges.check_pixel_range(_photo_ends(levels), trained, "the photos", paths)
        elif deep := {path: each for path, each in zip(paths, levels, strict=True) if each}:
            # A model of 8 bits takes 65,535 as white, or 1 in floats. Up to 14 bits would be dark.
            low, high = np.min([*deep.values()]), np.max([*deep.values()])
            if not (low >= 0 and (high <= 1 or 1 << 14 < high < 1 << 16)):
                ranges.refuse_scale(f"photos such as {next(iter(deep))}", low, high, trained)

    def _check_stored(self) -> None:
        super()._check_stored()
        if self.shape[0] != 3 or max(self.shape) > MAX_IMAGE_SIDE:
            raise ValueError(f"photos cannot have the shape {self.shape}")


_SCHEMAS: dict[str, type[Schema]] = {
    "table": TableSchema,
    "bags": BagSchema,
    "array": ImageSchema,
    "photos": PhotoSchema,
}


def _select(frame: pd.DataFrame, names: list[Any] | None, name: str) -> pd.DataFrame:
    if names is None or frame.columns.tolist() == names:
        return frame
    return frame.iloc[:, match_columns(frame.columns.tolist(), names, Origin(frame, name).source)]


def _frames_among(bags: list[Any]) -> dict[int, pd.DataFrame]:
    """By index. Those without rows are left for `Bags` to refuse."""
    frames = enumerate(map(as_frame, bags))
    return {index: frame for index, frame in frames if frame is not None and len(frame)}


def _starts(frames: dict[int, pd.DataFrame]) -> NDArray[np.int64]:
    return np.cumsum([0, *map(len, frames.values())])


def _join(frames: dict[int, pd.DataFrame], name: str) -> tuple[pd.DataFrame, Origin]:
    """Bags are encoded as one table."""
    indices, starts, first = list(frames), _starts(frames), next(iter(frames.values()))

    def row_name(row: int) -> str:
        bag = int(starts.searchsorted(row, "right")) - 1
        return f"bag {indices[bag]}, row {row - starts[bag]}"

    columns = first.columns
    joined = pd.concat(
        bag if bag.columns.equals(columns) else bag.set_axis(columns, axis=1)
        for bag in frames.values()
    )
    # Joining forgets that a column is categorical, if the bags list different categories.
    declared = [c for c, dtype in first.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    joined = joined.astype(dict.fromkeys(declared, "category")) if declared else joined
    return joined, Origin(joined, name, row_name)


def _put_back(bags: list[Any], frames: dict[int, pd.DataFrame], table: Table) -> list[Any]:
    encoded = dict(zip(frames, np.split(table.values, _starts(frames)[1:-1]), strict=True))
    return [encoded.get(index, bag) for index, bag in enumerate(bags)]


def _sample_rows(bags: Bags, most: int) -> NDArray[Any]:
    """`[bags, 8, features]`, of at most so many bags."""
    chosen = (bags[index] for index in range(len(bags))[spaced(len(bags), most)])
    columns = spaced(bags.width, 256)
    return np.array([bag[np.arange(1, 16, 2) * len(bag) // 16, columns] for bag in chosen])


def _photo_ends(levels: list[list[float]]) -> NDArray[np.float64]:
    """As `image_ends`, from each photo's own levels. One of 8 bits has none."""
    return np.array([each or [0.0, 255.0] for each in levels]).repeat(2, axis=1)
