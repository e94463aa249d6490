"""Timing on a GPU: events, a cold cache, graph replays, and the device's ceilings."""

import functools
import statistics
import time

import torch
from torch import Tensor

from benchmarks.harness.supervisor import Unrecoverable
from benchmarks.harness.timing import Call

_SAMPLE_SECONDS = 0.005


@functools.cache
def _cache_filler() -> Tensor:
    cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return torch.empty(4 * cache_bytes, dtype=torch.uint8, device="cuda")


def seconds(call: Call, *, eager: bool) -> float:
    """One sample of the seconds between events around a call that finds the L2 cache cold."""
    times, deadline = [], time.perf_counter() + _SAMPLE_SECONDS
    while not times or time.perf_counter() < deadline:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        _cache_filler().zero_()
        if eager:  # The host's work would otherwise hide behind the filling.
            torch.cuda.synchronize()
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return statistics.median(times)


def captured(call: Call, pool: tuple[int, int]) -> Call:
    """Replays `call` as a graph. No result is read, so graphs can share one `pool` of memory."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()
        # A call that waits for the host cannot be captured, and here it fails harmlessly.
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    try:
        with torch.cuda.graph(graph, pool=pool, stream=stream):
            call()
    except RuntimeError as error:
        raise Unrecoverable(f"the capture failed: {error}") from error
    graph.replay()
    return graph.replay


@functools.cache
def ceilings(dtype: torch.dtype, side: int = 8192) -> dict[str, float]:
    """What a large product and a large copy reach each second. TF32 counts, if it is allowed."""
    square = torch.randn(side, side, device="cuda", dtype=dtype)
    result = torch.empty_like(square)

    def fastest(call: Call) -> float:
        return min(seconds(call, eager=False) for _ in range(4))

    return {
        "flops": 2 * side**3 / fastest(lambda: torch.mm(square, square, out=result)),
        "bytes": 2 * square.nbytes / fastest(lambda: result.copy_(square)),
    }
