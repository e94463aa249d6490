"""Compiles every CUDA source, and prints each kernel's registers, shared memory and occupancy.

Run it as `python -m tools.kernel_resources`, with nvcc, cuobjdump and nvdisasm on PATH. It needs no
GPU. It fails if a kernel spills registers or has a floating-point atomic, or if a product has other
tensor-core instructions than it should, or too many others in its main loop.
"""

import argparse
import itertools
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import ordinal_ext as ox
from python_tests.cuda_emulator import device
from setup import NVCC_FLAGS
from tools import sass

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Multiprocessor:
    shared_bytes: int
    warps: int
    reserved_bytes: int = 1024  # of shared memory, for each block
    registers: int = 65536


ARCHS = {
    75: Multiprocessor(64 * 1024, 32, reserved_bytes=0),
    80: Multiprocessor(164 * 1024, 64),
    86: Multiprocessor(100 * 1024, 48),
    89: Multiprocessor(100 * 1024, 48),
    90: Multiprocessor(228 * 1024, 64),
    100: Multiprocessor(228 * 1024, 64),
    120: Multiprocessor(100 * 1024, 48),
}
TENSOR_INSTRUCTIONS = {
    "float": "HMMA.1688.F32.TF32",
    "__half": "HMMA.16816.F32",
    "__nv_bfloat16": "HMMA.16816.F32.BF16",
}
# In the main loop of a half-precision product with many filters. With few, memory is the limit.
MOST_INSTRUCTIONS_PER_PRODUCT = 3.5


@dataclass(frozen=True)
class Kernel:
    name: str
    registers: int
    spilled_bytes: int
    code: list[sass.Instruction]

    def instructions_per_product(self) -> float | None:
        """In the main loop, with the products themselves."""
        loop = sass.main_loop(self.code)
        return len(loop) / sum(each.is_product for each in loop) if loop else None

    def faults(self, arch: int) -> Iterator[str]:
        if self.spilled_bytes:
            yield "spills registers"
        # Half precision has its atomics as loops of compare-and-swap.
        if any(re.match(r"(RED|ATOM).*\.(B?F16|F32|F64|CAS)", each.name) for each in self.code):
            yield "has a floating-point atomic"
        product = re.match(r"multiply_and_pool<(\w+),.*,true,", self.name)
        expected = {TENSOR_INSTRUCTIONS[product[1]]} if product and arch >= 80 else set()
        if (found := {each.name for each in self.code if each.is_product}) != expected:
            yield f"has the tensor-core instructions {sorted(found)}, and not {sorted(expected)}"
        if expected and re.match(r"multiply_and_pool<__\w+,PoolTraits<[^1]", self.name):
            ratio = self.instructions_per_product() or math.inf
            if ratio > MOST_INSTRUCTIONS_PER_PRODUCT:
                yield f"has {ratio:.2f} instructions for each HMMA in its main loop"


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return done.stdout + done.stderr


def compile_kernels(source: Path, arch: int) -> list[Kernel]:
    """The project's own kernels in `source`: CUB's are compiled, but not listed."""
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernels.cubin")
        flags = [*NVCC_FLAGS, f"-I{ROOT / 'csrc'}", "-Werror=all-warnings", "-Xptxas=-v"]
        log = output_of("nvcc", *flags, f"-arch=sm_{arch}", "-cubin", source, "-o", cubin)
        entry = (
            r"entry function '(_ZN11ordinal_ext\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) reg"
        )
        entries = re.findall(entry, log, re.DOTALL)
        functions = output_of("cuobjdump", "-sass", cubin).split("Function : ") if entries else []
    code = {function.split()[0]: sass.parse(function) for function in functions[1:]}
    return [
        Kernel(device.short_name(symbol), int(registers), int(spilled), code[symbol])
        for symbol, spilled, registers in entries
    ]


def call_maxsim(dtype: torch.dtype) -> Iterator[object]:
    """Yields after each op."""
    rows, ones = torch.ones(257, 1, 8, dtype=dtype), torch.ones(257, 1, dtype=torch.int64)
    yield ox.maxsim(rows[:1], rows[:, 0], document_lengths=ones[:, 0])
    yield (scores := ox.maxsim(rows[:1].requires_grad_(), rows[:1], document_mask=ones[:1]))
    yield scores.backward()
    if dtype.itemsize == 2:  # the documents are converted, either way
        queries, documents = rows[:1].float().requires_grad_(), rows[:1]
        yield ox.maxsim(queries, documents).backward()
        with torch.autocast("cpu", dtype):
            scores = ox.maxsim(queries, documents.float())
        yield scores.backward()


def call_every_kernel(dtype: torch.dtype) -> Iterator[object]:
    """Yields after each op."""
    for size in (2048, 4097):
        scores, ranks = torch.ones(size, dtype=dtype), torch.zeros(size).long()
        yield ox.adjacent_rank_hinge(scores, ranks, 2)
        yield ox.cnnpor_loss(scores[:, None], scores, ranks)
        yield ox.pos_at_top_loss(scores, ranks, top_k=1 if size == 2048 else size)
    x = torch.ones(1, 8, dtype=dtype, requires_grad=True)
    for (filters, k), tf32 in itertools.product([(1, 1), (65, 1), (1, 16)], [False, True]):
        weight = torch.ones(filters, 8, dtype=dtype)
        yield ox.bag_topk_conv(x[None], weight, k=k, allow_tf32=tf32)
    for filters in (129, 4097):  # for each of the two sorts, rows that go on into later slices
        yield ox.bag_max_conv(x[None], torch.ones(filters, 8, dtype=dtype)).sum().backward()
    weight = torch.ones(1, 8, 2, dtype=dtype, requires_grad=True)
    layouts = {"lengths": torch.tensor([1] + [0] * 2048)}, {"batch": torch.tensor([0])}
    for layout in layouts:
        yield (values := ox.bag_max_conv(x, weight, **layout))
        yield values.sum().backward()
    yield from call_maxsim(dtype)
    yield torch.ops.ordinal_ext.mask_rows(torch.tensor([[True]]))
    yield torch.ops.ordinal_ext.batch_rows(torch.tensor([0]), 1)


def planned_launches(arch: int) -> dict[str, device.Launch]:
    """Each kernel's launch, from the emulator: shared memory is sized only at run time."""
    gpu = replace(
        device.Gpu(),
        shared_per_multiprocessor=ARCHS[arch].shared_bytes,
        reserved_shared_per_block=ARCHS[arch].reserved_bytes,
    )
    with device.emulated(gpu):
        return {
            device.kernel_name(launch): launch
            for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float16)
            for _ in call_every_kernel(dtype)
            for launch in device.launches()
        }


def resident_blocks(kernel: Kernel, launch: device.Launch, limits: Multiprocessor) -> int:
    warps = launch.threads // 32
    # Each of four schedulers has a quarter of the registers, and allots them in eights.
    warps_by_registers = limits.registers // 4 // (32 * 8 * -(-kernel.registers // 8)) * 4
    shared = 128 * -(-(launch.shared_bytes + limits.reserved_bytes) // 128)
    return min(
        min(limits.warps, warps_by_registers) // warps, limits.shared_bytes // max(shared, 1)
    )


def report(arch: int) -> list[str]:
    """Prints the table, and returns what is wrong."""
    with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", os.cpu_count()))) as pool:
        compiled = pool.map(lambda path: compile_kernels(path, arch), ROOT.glob("csrc/**/*.cu"))
        kernels = sorted((kernel for some in compiled for kernel in some), key=lambda k: k.name)
    launches = planned_launches(arch)
    compiled_names = {kernel.name for kernel in kernels}
    if unlaunched := sorted(compiled_names - launches.keys()):
        raise SystemExit(f"call_every_kernel does not launch {', '.join(unlaunched)}")
    faults = [f"{name} was not compiled" for name in launches.keys() - compiled_names]

    row = "{:76}{:>10}{:>9}{:>9}{:>10}{:>11}{:>11}{:>12}".format
    columns = "registers", "spilled", "threads", "shared B", "blocks/SM", "occupancy", "loop/HMMA"
    print(row(f"sm_{arch}", *columns))
    for kernel in kernels:
        launch = launches[kernel.name]
        blocks = resident_blocks(kernel, launch, ARCHS[arch])
        occupancy = f"{blocks * launch.threads / 32 / ARCHS[arch].warps:.0%}"
        usage = kernel.registers, kernel.spilled_bytes, launch.threads, launch.shared_bytes
        ratio = kernel.instructions_per_product()
        print(row(kernel.name, *usage, blocks, occupancy, f"{ratio:.2f}" if ratio else ""))
        faults += [f"{kernel.name} {fault}" for fault in kernel.faults(arch)]
    print()
    return [f"sm_{arch}: {fault}" for fault in faults]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archs", nargs="+", type=int, choices=ARCHS, default=[80, 90])
    if faults := [fault for arch in parser.parse_args().archs for fault in report(arch)]:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
