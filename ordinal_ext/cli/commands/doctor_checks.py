"""The doctor's calls, which between them reach every kernel, and their comparison.

The inputs are small integers, or those over a power of two. Their sums are exact in any order, and
in TF32, so a near-tie cannot fail a sound back end.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

import ordinal_ext as ox
from ordinal_ext import reference

# For `cnnpor_loss`, whose exponentials are the only thing that is not exact.
_TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-10, torch.bfloat16: 1e-2, torch.float16: 2e-3}


@dataclass
class Check:
    op: str
    case: str
    leaves: list[Tensor]  # the first arguments, which get gradients
    options: dict[str, Any]
    tolerance: float = 0
    autocast: torch.dtype | None = None

    def __str__(self) -> str:
        return f"{self.op} of {self.case}, in {self.leaves[0].dtype}"

    def run(self, device: str) -> None:
        """Raises an `AssertionError` if a result or a gradient is not the reference's."""
        actual = self._results(ox, device)
        torch.testing.assert_close(actual, self._expected, rtol=self.tolerance, atol=self.tolerance)

    @cached_property
    def _expected(self) -> list[Tensor]:
        return self._results(reference, "cpu")

    def _results(self, module: object, device: str) -> list[Tensor]:
        leaves = [leaf.detach().to(device).requires_grad_() for leaf in self.leaves]
        options = {
            name: value.to(device) if isinstance(value, Tensor) else value
            for name, value in self.options.items()
        }
        casts = self.autocast is not None and module is ox
        with torch.autocast(torch.device(device).type, self.autocast, enabled=casts):
            found = getattr(module, self.op)(*leaves, **options)
        values, *indices = found if isinstance(found, tuple) else (found,)
        upstream = _integers(*values.shape).to(values) if values.dim() else None
        gradients = torch.autograd.grad(values, leaves, upstream)
        return [result.detach().cpu() for result in (values, *indices, *gradients)]


def all_checks() -> list[Check]:
    """Their sizes lie on both sides of the points at which the kernels change method."""
    kinds = _losses, _bags, _maxsim
    return [check for dtype in _TOLERANCES for kind in kinds for check in kind(dtype)]


def _integers(*shape: int, least: int = -2, most: int = 2) -> Tensor:
    generator = torch.Generator().manual_seed(sum(shape) + most)
    return torch.randint(least, most + 1, shape, generator=generator)


def _losses(dtype: torch.dtype) -> Iterator[Check]:
    def scores(*shape: int) -> Tensor:
        return (_integers(*shape, least=-40, most=40) / 16).to(dtype)

    for rows, grades, pairs in (
        (96, 5, "aligned"),
        (96, 21, "all"),
        (4200, 8, "all"),
        (4200, 70, "aligned"),
    ):
        case = f"{rows} rows in {grades} grades, {pairs} pairs"
        ranks = _integers(rows, least=0, most=grades - 1)
        options = {"ranks": ranks, "pairs": pairs, "reduction": "sum"}
        yield Check("adjacent_rank_hinge", case, [scores(rows)], options | {"num_ranks": grades})
        if pairs == "aligned":
            options["sample_weight"] = _integers(rows, least=0).to(dtype)
        leaves = [scores(rows, grades), scores(rows)]
        yield Check("cnnpor_loss", case, leaves, options, _TOLERANCES[dtype])

    for rows, tasks, top_k in (96, 1, 1), (3400, 10, 4), (700, 3, 256):
        labels = _integers(rows, tasks, least=0, most=1)
        options = {"labels": labels, "top_k": top_k, "reduction": "sum"}
        case = f"{rows} rows in {tasks} tasks, top {top_k}"
        yield Check("pos_at_top_loss", case, [scores(rows, tasks)], options)


def _bags(dtype: torch.dtype) -> Iterator[Check]:
    def check(case: str, x: tuple[int, ...], weight: tuple[int, ...], **options: Any) -> Check:
        leaves = [_integers(*shape).to(dtype) for shape in (x, weight, weight[:1])]
        op = "bag_topk_conv" if "k" in options else "bag_max_conv"
        return Check(op, case, leaves, options | {"return_indices": True})

    lengths, mask = torch.tensor([5, 0, 1, 150, 2, 42]), _integers(3, 50) > -2
    batch = _integers(200, least=0, most=4) ** 2
    for tf32 in (False, True) if dtype == torch.float32 else (False,):
        note, precision = ", with TF32" * tf32, {"allow_tf32": tf32}
        ragged = {"lengths": lengths, "padding": 1, "activation": "relu", **precision}
        yield check(f"narrow rows{note}", (200, 13), (131, 13, 3), **ragged)
        yield check(f"masked rows{note}", (3, 50, 72), (33, 72), mask=mask, **precision)
        yield check(f"shuffled rows{note}", (200, 8), (70, 8, 2), batch=batch, k=16, **precision)
    yield check("ragged bags", (200, 16), (9, 16), lengths=lengths, k=64)
    yield check("a few deep rows", (1, 7, 141), (70, 141))
    yield check("short deep bags", (9, 4, 141), (66, 141))
    if dtype == torch.float32:
        yield check("a long deep bag", (1, 600, 136), (128, 136))
        yield check("a long deep bag", (1, 600, 136), (128, 136), k=8)
        offsets = torch.arange(2100).clamp_min(2090) - 2090
        yield check("2,099 bags", (9, 4), (3, 4), offsets=offsets)


def _maxsim(dtype: torch.dtype) -> Iterator[Check]:
    for case, shape in ("all pairs", (4, 20)), ("each query's candidates", (3, 2, 20)):
        leaves = [_integers(3, 10, 24).to(dtype), _integers(*shape, 24).to(dtype)]
        masks = {"query_mask": _integers(3, 10) > -2, "document_mask": _integers(*shape) > -2}
        yield Check("maxsim", case, leaves, masks)
    layout = {
        "document_offsets": torch.tensor([0, 90, 90, 95, 200]),
        "candidates": torch.tensor([[3, 0, -1, 3], [1, 2, 0, -1]]),
    }
    queries = _integers(2, 32, 128).to(torch.promote_types(dtype, torch.float32))
    yield Check("maxsim", "a packed store", [queries, _integers(200, 128).to(dtype)], layout)
    layout = {
        "document_lengths": torch.arange(300) % 3,
        "candidates": _integers(13, 20, least=-1, most=299),
    }
    leaves = [_integers(13, 2, 8).to(dtype), _integers(300, 8).to(dtype)]
    yield Check("maxsim", "300 documents", leaves, layout)
    if dtype.itemsize == 2:
        leaves = [_integers(2, 5, 24).float(), _integers(3, 20, 24).float()]
        yield Check("maxsim", f"documents cast to {dtype}", leaves, {}, autocast=dtype)
