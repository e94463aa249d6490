"""The emulator must catch what it is trusted to catch. The faulty kernels are in faults.cu."""

import ctypes
import enum
import subprocess
import sys

import pytest
import torch

import ordinal_ext as ox
from python_tests.cuda_emulator import device

Fault = enum.IntEnum(
    "Fault",
    "NONE MISSING_BARRIER MISSING_SECOND_BARRIER DIVERGENT_BARRIER DIVERGENT_SHUFFLE "
    "UNSET_SHARED_MEMORY MISSING_COPY_WAIT MISALIGNED_COPY SHARED_OUT_OF_BOUNDS "
    "WRITE_OUT_OF_BOUNDS READ_OUT_OF_BOUNDS WRITE_TO_INPUT RACE_BETWEEN_BLOCKS "
    "TOO_MUCH_SHARED_MEMORY LIMIT_OF_ANOTHER_KERNEL LIMIT_ON_ANOTHER_DEVICE "
    "LIMIT_LOWERED_BY_ANOTHER_THREAD",
    start=0,
)

REFUSED_LAUNCH = ("CUDA error while launching a kernel: invalid argument",)
COMPLAINTS = {
    Fault.MISSING_BARRIER: ("a read of unset memory", "a read races a write"),
    Fault.MISSING_SECOND_BARRIER: ("a write races a read", "a read races a write"),
    Fault.DIVERGENT_BARRIER: ("not every thread reaches a barrier",),
    Fault.DIVERGENT_SHUFFLE: ("not every thread reaches a warp instruction",),
    Fault.UNSET_SHARED_MEMORY: ("a read of unset memory at byte 28 of shared memory",),
    Fault.MISSING_COPY_WAIT: ("a read of unset memory",),
    Fault.MISALIGNED_COPY: ("a copy is misaligned",),
    Fault.SHARED_OUT_OF_BOUNDS: ("a write out of bounds, in thread 255",),
    Fault.WRITE_OUT_OF_BOUNDS: ("a write out of bounds, in thread 255 of block 1",),
    Fault.READ_OUT_OF_BOUNDS: ("a read out of bounds, in thread 255 of block 1",),
    Fault.WRITE_TO_INPUT: ("a write to read-only memory",),
    Fault.RACE_BETWEEN_BLOCKS: ("a write races a write",),
    Fault.TOO_MUCH_SHARED_MEMORY: REFUSED_LAUNCH,
    Fault.LIMIT_OF_ANOTHER_KERNEL: REFUSED_LAUNCH,
    Fault.LIMIT_ON_ANOTHER_DEVICE: REFUSED_LAUNCH,
    Fault.LIMIT_LOWERED_BY_ANOTHER_THREAD: REFUSED_LAUNCH,
}


CSRC = device.HERE.parents[1] / "csrc"
BARRIERS = [
    f"{path.relative_to(CSRC)}:{number}"
    for path in sorted(CSRC.glob("**/*.cu*"))
    for number, line in enumerate(path.read_text().splitlines(), start=1)
    if "__syncthreads();" in line
]


def complaint(fault, seed=0):
    device.begin_op(device.Gpu(seed=seed))
    return (device.library().emulator_run_fault(int(fault)) or b"").decode()


def test_a_sound_kernel_passes():
    assert complaint(Fault.NONE) == ""


@pytest.mark.skipif(device.SANITIZED, reason="this build leaves memory to ASan")
@pytest.mark.parametrize("fault", COMPLAINTS, ids=lambda fault: fault.name.lower())
def test_a_fault_is_caught_in_every_order_of_threads(fault):
    for seed in range(5):
        message = complaint(fault, seed)
        assert any(expected in message for expected in COMPLAINTS[fault]), message
    assert complaint(Fault.NONE) == ""


@pytest.mark.parametrize("gpu", device.GPUS)
def test_another_host_thread_cannot_lower_a_launchs_limit_of_shared_memory(gpu):
    device.begin_op(device.GPUS[gpu])
    most = device.GPUS[gpu].shared_per_multiprocessor - device.GPUS[gpu].reserved_shared_per_block
    sizes = map(ctypes.c_size_t, (most, 50 * 1024))
    assert device.library().emulator_launch_side_by_side(*sizes) is None
    assert len(device.launches()) == 2


def step():
    """Passes every barrier of the real kernels."""
    x = torch.randn(9, 70, 40, requires_grad=True)
    weight = torch.randn(128, 40, requires_grad=True)
    lengths = torch.tensor([70] * 9 + [0] * 99)
    with device.emulated(multiprocessors=1):
        values = ox.bag_max_conv(x.flatten(0, 1), weight, lengths=lengths)
        ox.adjacent_rank_hinge(values[0], torch.arange(128) % 3, 3).backward()
        ox.cnnpor_loss(x[0, :, :3], x[0, :, 3], torch.arange(70) % 3)
        # With two rows of threads, one reduction writes where the last one left its results.
        ox.pos_at_top_loss(torch.randn(6, 400), torch.randn(6, 400))


@pytest.mark.skipif(device.SANITIZED, reason="this build leaves memory to ASan")
@pytest.mark.parametrize("barrier", BARRIERS)
def test_dropping_any_barrier_of_the_real_kernels_is_caught(barrier):
    caught = pytest.raises(RuntimeError, match=r"emulator: a .*(races|unset)")
    with device.dropped_barrier(barrier), caught:
        step()


def test_the_same_line_of_another_file_drops_no_barrier():
    with device.dropped_barrier(f"another/{BARRIERS[0]}"):
        step()


@pytest.mark.skipif(not device.SANITIZED, reason="runs in `make test-sanitized`")
@pytest.mark.parametrize("fault", [Fault.SHARED_OUT_OF_BOUNDS, Fault.WRITE_OUT_OF_BOUNDS])
def test_asan_sees_a_write_out_of_bounds(fault):
    device.library()
    code = f"from python_tests.cuda_emulator.test_faults import *; complaint({fault:d})"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "heap-buffer-overflow" in ended.stderr
