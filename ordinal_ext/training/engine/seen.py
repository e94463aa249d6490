"""What training saw, recorded so coarsely that no one example or group can be confirmed from it.

Each sets one bit of a Bloom filter, in which about a tenth of all bits end up set. So one stranger
in ten matches too, and an overlap shows only in the count of many.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ordinal_ext.data.datasets import Dataset
from ordinal_ext.data.groups import Groups
from ordinal_ext.training.engine.archive import digest

Hashes = NDArray[np.int64]

_BITS_PER_ITEM = 9.5
_SIGNIFICANCE = 1e-6  # how often strangers may be taken for an overlap


@dataclass(frozen=True)
class Seen:
    example_bits: bytes
    n_examples: int
    repeat_rate: float = 0.0  # the share of examples that equal one of another group, or any other
    group_bits: bytes = b""
    n_groups: int | None = None
    dtype: str = "float32"  # in which examples are compared, whatever they are stored in

    def __post_init__(self) -> None:
        is_sound = self.example_bits and self.n_examples > 0 and 0 <= self.repeat_rate <= 1
        if not is_sound or self.dtype not in ("float32", "float64"):
            raise ValueError("its record of the training examples is damaged")

    @classmethod
    def of(cls, datasets: Sequence[Dataset], groups: Groups | None) -> "Seen":
        """`datasets` is the training set, which `groups` describes, then any validation set."""
        hashes = [_hash_examples(dataset, cls.dtype) for dataset in datasets]
        examples = bloom_filter(np.concatenate(hashes)), len(hashes[0])
        if groups is None:
            return cls(*examples, _repeat_rate(hashes[0]))
        once_per_group = np.unique(np.column_stack([hashes[0], groups.codes]), axis=0)[:, 0]
        group_bits = bloom_filter(_hash_groups(groups))
        return cls(*examples, _repeat_rate(once_per_group), group_bits, len(groups.ids))

    def share_of_examples(self, dataset: Dataset) -> float:
        # New examples equal an old one about as often as the old ones equal each other.
        rate, count = self.repeat_rate, self.n_examples
        error = 3 * math.sqrt(2 * rate * (1 - rate) / count) + min(0.03, 3 / count)
        return _overlap(self.example_bits, _hash_examples(dataset, self.dtype), rate, error)

    def share_of_groups(self, groups: Groups | None) -> float:
        """Counted in examples."""
        if groups is None or not self.group_bits:
            return 0.0
        return _overlap(self.group_bits, _hash_groups(groups)[groups.codes], 0, 0)


def bloom_filter(hashes: Hashes) -> bytes:
    distinct = np.unique(hashes)
    bits = np.zeros(8 * math.ceil(len(distinct) * _BITS_PER_ITEM / 8), dtype=bool)
    bits[distinct % len(bits)] = True
    return np.packbits(bits).tobytes()


def _overlap(packed: bytes, hashes: Hashes, repeat_rate: float, error: float) -> float:
    """The estimated share of `hashes` that the filter holds, or 0 if chance explains them."""
    bits = np.unpackbits(np.frombuffer(packed, np.uint8))

    def by_chance(repeats: float) -> float:
        return min(1.0, repeats + (1 - repeats) * float(bits.mean()))

    # A stranger that is listed many times matches or not just once.
    matches = bits[np.unique(hashes) % len(bits)]
    chance = stats.binom.sf(int(matches.sum()) - 1, len(matches), by_chance(repeat_rate + error))
    if chance > _SIGNIFICANCE:
        return 0.0
    share = float(bits[hashes % len(bits)].mean())
    if share <= (usual := by_chance(repeat_rate)):  # The strangers are the ones that repeat.
        return share
    return (share - usual) / (1 - usual)


def _repeat_rate(hashes: Hashes) -> float:
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts[counts > 1].sum() / len(hashes))


def _hash_examples(dataset: Dataset, dtype: str) -> Hashes:
    with np.errstate(over="ignore"):
        return _hash(
            x if isinstance(x, bytes) else x.astype(dtype, copy=False) for x in dataset.examples()
        )


def _hash_groups(groups: Groups) -> Hashes:
    return _hash(name.encode(errors="surrogatepass") for name in groups.ids)


def _hash(items: Iterable[Any]) -> Hashes:
    return np.array([int(digest([item])[:15], 16) for item in items], dtype=np.int64)
