"""Builds the emulator, and sends the fused ops' CPU tensors through the CUDA kernels."""

import contextlib
import ctypes
import dataclasses
import functools
import os
import re
import subprocess
import threading
import warnings
from pathlib import Path

import torch
from filelock import FileLock

from ordinal_ext.ops._registry import OPS

HERE = Path(__file__).parent
# `make test-sanitized` preloads ASan, which takes the place of the emulator's own memory checks.
SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
BUILD = (
    HERE.parents[1] / "build/emulator" / f"{'asan' if SANITIZED else 'checked'}-{torch.__version__}"
)


@dataclasses.dataclass(frozen=True)
class Gpu:
    """Mirrors `Gpu` in runtime/emulator.h."""

    # So few that a small input makes blocks loop over tiles, as a large one does on a real GPU.
    multiprocessors: int = 2
    shared_per_multiprocessor: int = 228 * 1024
    reserved_shared_per_block: int = 1024
    l2_bytes: int = 50 << 20
    tensor_cores: bool = True
    bags_on_host: bool = True
    capturing: bool = False
    seed: int = 0


class Launch(ctypes.Structure):
    """Mirrors `Launch` in runtime/emulator.h. `offset` is the kernel's place in the library."""

    _fields_ = [
        (name, ctypes.c_uint64)
        for name in ("offset", "blocks", "threads", "shared_bytes", "busiest_warp")
    ]


class Counts(ctypes.Structure):
    """Mirrors `Counts` in runtime/emulator.h."""

    _fields_ = [
        (name, ctypes.c_uint64)
        for name in (
            "allocations",
            "workspace_bytes",
            "output_bytes",
            "shared_accesses",
            "input_accesses",
            "tf32_products",
        )
    ]


GPUS = {
    "sm_75": Gpu(3, 64 * 1024, 0, tensor_cores=False),
    "sm_86": Gpu(1, 100 * 1024),
    "sm_90": Gpu(132),
}

_one_op_at_a_time = threading.Lock()


def make(name, *variables):
    """Builds the Makefile's library of this name, and returns its path."""
    jobs = os.environ.get("MAX_JOBS", os.cpu_count())
    variables += (f"BUILD={BUILD}", f"TORCH={torch.__path__[0]}", f"SANITIZE={SANITIZED:d}")
    environment = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "MAKEFLAGS")}
    BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / "lock"):
        command = ["make", "-s", f"-j{jobs}", *variables, BUILD / name]
        subprocess.run(command, cwd=HERE, env=environment, check=True)
    return str(BUILD / name)


@functools.cache
def library():
    path = make("emulator.so")
    for op in OPS:
        schema = str(getattr(torch.ops.ordinal_ext, op).default._schema)
        torch.library.define(f"ordinal_ext_emulated::{op}", schema[schema.index("(") :])
    loaded = ctypes.CDLL(path)
    loaded.emulator_outputs_are_set.restype = ctypes.c_bool
    loaded.emulator_counts.restype = Counts
    loaded.emulator_get_launch.restype = ctypes.c_bool
    loaded.emulator_run_fault.restype = ctypes.c_char_p
    loaded.emulator_launch_side_by_side.restype = ctypes.c_char_p
    return loaded


def begin_op(gpu, loaded=None):
    fields = dataclasses.astuple(gpu)
    (loaded or library()).emulator_begin_op((ctypes.c_int * len(fields))(*fields))


@contextlib.contextmanager
def dropped_barrier(site):
    """Leaves out the `__syncthreads()` at `site`, such as "common/cuda/scan.cuh:27"."""
    file, line = site.encode().split(b":")
    library().emulator_drop_barrier(file, int(line))
    try:
        yield
    finally:
        library().emulator_drop_barrier(b"", 0)


def launches():
    """The kernels that the last op launched, apart from CUB's."""
    found = []
    while library().emulator_get_launch(
        ctypes.c_size_t(len(found)), ctypes.byref(launch := Launch())
    ):
        found.append(launch)
    return found


def short_name(symbol):
    """A kernel's name and template arguments, with no namespaces or spaces."""
    name = subprocess.check_output(["c++filt", "-p", symbol], text=True)
    return re.sub(r"(\w+|\(anonymous namespace\))::|\s", "", name)


@functools.cache
def _symbols():
    lines = subprocess.check_output(["nm", "--defined-only", library()._name], text=True)
    return {int(offset, 16): symbol for offset, _, symbol in map(str.split, lines.splitlines())}


def kernel_name(launch):
    return short_name(_symbols()[launch.offset])


def kernels():
    """The names of `launches()`, without their template arguments."""
    return [kernel_name(launch).partition("<")[0] for launch in launches()]


def counts():
    """What the last op did. The build for ASan counts no accesses."""
    return library().emulator_counts()


def _run(op, gpu, *args):
    with _one_op_at_a_time:
        begin_op(gpu)
        kernel = getattr(torch.ops.ordinal_ext_emulated, op).default
        outputs = kernel.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *args)
        if not library().emulator_outputs_are_set():
            raise RuntimeError(f"emulator: {op} left part of an output unset")
    return outputs


@contextlib.contextmanager
def emulated(gpu=None, **changes):
    """Within this, the ops run their CUDA kernels on `gpu` when given CPU tensors."""
    gpu = dataclasses.replace(gpu or Gpu(), **changes)
    library()
    with torch.library._scoped_library("ordinal_ext", "IMPL") as overrides:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Warning only once for all operators")
            for op in OPS:
                overrides.impl(op, functools.partial(_run, op, gpu), "CPU", allow_override=True)
        yield
