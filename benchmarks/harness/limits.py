"""What one machine's CPU can do at most, and so the least time that some work needs on it."""

import functools
from typing import NamedTuple

import torch
import torch.nn.functional as F

from benchmarks.harness.timing import Call, host_seconds

_SIDE = 1024


class Work(NamedTuple):
    """The least that a case must compute, and move through memory."""

    flops: int
    bytes: int
    int8_flops: int = 0  # those of `flops` that screening may do in 8 bits


def _fastest(*calls: Call) -> float:
    return min(host_seconds(call) for call in calls for _ in range(3))


@functools.cache
def peaks(threads: int) -> dict[str, float]:
    """What PyTorch's best large products, and its best pass over 512 MB, reach each second."""
    square, memory = torch.randn(_SIDE, _SIDE), torch.ones(1 << 27)
    floats = [lambda: square @ square]
    integers = []
    if torch.backends.mkldnn.is_available():
        blocked = square.to_mkldnn()
        floats.append(lambda: F.linear(blocked, blocked))
        signed, scale = square.to(torch.int8), torch.ones(1)
        packed, unsigned = torch.ops.onednn.qlinear_prepack(signed, None), signed.view(torch.uint8)
        operands = unsigned, 1.0, 0, packed, scale, torch.zeros(1, dtype=torch.int64), None
        options = 1.0, 0, torch.float32, "none", [], ""
        integers.append(lambda: torch.ops.onednn.qlinear_pointwise(*operands, *options))
    float_seconds = _fastest(*floats)
    return {
        "float32": 2 * _SIDE**3 / float_seconds,
        "int8": 2 * _SIDE**3 / (_fastest(*integers) if integers else float_seconds),
        "bytes": memory.nbytes / _fastest(memory.sum, memory.zero_),
    }


def limit(work: Work, seconds: float) -> dict[str, object]:
    """`seconds` over the least that arithmetic or memory allows, if the two overlap perfectly."""
    rates = peaks(torch.get_num_threads())
    in_float = (work.flops - work.int8_flops) / rates["float32"]
    least = {
        "arithmetic": in_float + work.int8_flops / max(rates["int8"], rates["float32"]),
        "memory": work.bytes / rates["bytes"],
    }
    bound = max(least, key=least.__getitem__)
    return {"multiple": round(seconds / least[bound], 2), "bound": bound, "peaks": rates}
