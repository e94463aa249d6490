import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import sys, torch, ordinal_ext as ox
from benchmarks.harness import peak_megabytes

torch.set_num_threads(2)
device, features = torch.device(sys.argv[1]), int(sys.argv[2])
x = torch.randn(20, 10_000, features, device=device, requires_grad=True)
weight = torch.randn(2048, features, device=device, requires_grad=True)

def step(x):
    torch.autograd.grad(ox.bag_max_conv(x, weight).sum(), (x, weight))

step(x[:2, :500])  # loads the code and starts the threads
kept = (x.nbytes + weight.nbytes + 20 * 2048 * 12) / 1e6
print(peak_megabytes(lambda: step(x), device) - kept)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize("features", [64, 128], ids=["plain", "screened"])
def test_scratch_memory_is_small(device, features):
    """The responses would take 1,638 MB."""
    command = [sys.executable, "-c", SCRIPT, device.type, str(features)]
    assert float(subprocess.check_output(command, cwd=Path(__file__).parents[2])) <= 32


OTHERS = """
import sys, torch, ordinal_ext as ox
from benchmarks.harness import peak_megabytes

torch.set_num_threads(2)
device = torch.device(sys.argv[1])
x = torch.randn(8, 10_000, 128, device=device, requires_grad=True)
weight = torch.randn(1024, 128, device=device, requires_grad=True)
mask, batch = torch.rand(8, 10_000, device=device) < 0.9, torch.randint(8, (80_000,), device=device)
pools = [
    lambda: ox.bag_max_conv(x, weight, mask=mask),
    lambda: ox.bag_topk_conv(x.flatten(0, 1), weight, k=8, batch=batch),
    lambda: ox.maxsim(weight.view(32, 32, 128), x, document_mask=mask),
    lambda: ox.maxsim(weight.view(2, 512, 128), x.view(2, 4, -1, 128)),
]

def step(pool):
    torch.autograd.grad(pool().sum(), (x, weight))

step(pools[-1])  # loads the code and starts the threads
print(max(peak_megabytes(lambda: step(pool), device) for pool in pools) - x.nbytes / 1e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_so_it_is_for_masks_batches_top_k_and_maxsim(device):
    """The responses would take up to 328 MB, and a copy of x 41 MB."""
    command = [sys.executable, "-c", OTHERS, device.type]
    assert float(subprocess.check_output(command, cwd=Path(__file__).parents[2])) <= 32


STORES = """
import torch, ordinal_ext as ox
from benchmarks.harness import peak_megabytes

torch.set_num_threads(2)
queries, padded = torch.randn(4, 32, 16), torch.randn(200_000, 6, 16)
packed, lengths = padded.half().flatten(0, 1), torch.full((200_000,), 6)
mask = torch.rand(200_000, 6) < 0.9
expanded = padded[:100_000].expand(4, -1, -1, -1), mask[:100_000].expand(4, -1, -1)
searches = [
    lambda: ox.maxsim(queries, packed, document_lengths=lengths),
    lambda: ox.maxsim(queries, padded[:, 1:], document_mask=mask[:, 1:]),
    lambda: ox.maxsim(queries, expanded[0], document_mask=expanded[1]),
    lambda: ox.maxsim(queries, padded.view(4, -1, 6, 16)[:, 1:]),
    torch.autocast("cpu")(lambda: ox.maxsim(queries, padded)),
]
ox.maxsim(queries, padded[:999])  # loads the code and starts the threads
print(max(peak_megabytes(search, padded.device) for search in searches))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_a_search_takes_little_beyond_its_scores():
    """The scores take 3 MB, a copy of the documents at least 38, and the maxima 102."""
    command = [sys.executable, "-c", STORES]
    assert float(subprocess.check_output(command, cwd=Path(__file__).parents[2])) <= 8
