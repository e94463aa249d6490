"""The problems that the bag benchmarks run."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Shape:
    bags: int
    min_rows: int
    max_rows: int
    features: int
    filters: int
    window: int = 1
    popular: float = 0  # the share of the filters that pick each bag's first row

    def draw(self) -> tuple[Tensor, Tensor, Tensor]:
        """Gaussian packed rows and filters `[m, d, k]`, and the lengths."""
        generator = torch.Generator().manual_seed(0)
        lengths = torch.randint(self.min_rows, self.max_rows + 1, (self.bags,), generator=generator)
        x = torch.randn(int(lengths.sum()), self.features, generator=generator)
        weight = torch.randn(self.filters, self.features, self.window, generator=generator)
        weight /= (self.features * self.window) ** 0.5
        if self.popular:
            x[:, 0] = 0
            x[lengths.cumsum(0) - lengths, 0] = 8
            weight[:, 0, 0] = torch.rand(self.filters, generator=generator) < self.popular
        return x, weight, lengths


MAIN = {
    "audio": Shape(2048, 4, 93, 13, 128),
    "text": Shape(2048, 5, 60, 100, 256),
    "image": Shape(256, 196, 196, 384, 256),
    "slide": Shape(8, 2000, 20_000, 1024, 128),
    "points": Shape(32, 1024, 1024, 128, 1024),
}
CONVOLUTIONS = {
    "audio-window-5": Shape(2048, 4, 93, 13, 128, window=5),
    "text-window-3": Shape(2048, 5, 60, 100, 256, window=3),
}
OTHERS = {
    "odd-sizes": Shape(333, 1, 150, 77, 93, window=2),
    "one-bag": Shape(1, 60_000, 60_000, 256, 256),
    "many-filters": Shape(32, 200, 300, 256, 4096),
    "popular-rows": Shape(32, 200, 300, 256, 4096, popular=0.5),
    "deep": Shape(40, 49, 1000, 2048, 128),
    "one-filter": Shape(64, 500, 1500, 512, 1),
    "retrieval": Shape(1000, 180, 180, 128, 32),
    "retrieval-ragged": Shape(1000, 30, 300, 128, 32),
    "tiny-bags": Shape(20_000, 1, 4, 64, 64),
    "small-batch": Shape(8, 5, 30, 300, 100, window=3),
    "short-wide": Shape(300, 28, 49, 512, 256),
    "seven-tokens": Shape(1, 7, 7, 768, 30_522),
}
# Of the size that people run on a GPU.
LARGE = {
    "splade": Shape(32, 256, 256, 768, 30_522),
    "splade-popular-rows": Shape(32, 256, 256, 768, 30_522, popular=0.4),
    "reranking": Shape(2000, 100, 300, 128, 1024),
    "point-clouds": Shape(128, 2048, 2048, 128, 1024),
}
SHAPES = MAIN | CONVOLUTIONS | OTHERS | LARGE
