"""How much memory a call takes."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import torch


def peak_megabytes(call: Callable[[], object], device: torch.device) -> float | None:
    """The most memory in use during a call, its results included; None where it cannot be told.

    On the CPU this is resident memory, so it counts what a kernel allocates behind torch's back.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6

    def high_water_mark() -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = high_water_mark()
    except (OSError, AttributeError, IndexError):
        return None
    call()
    return (high_water_mark() - before) / 1e6
