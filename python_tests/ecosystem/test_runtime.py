"""Threads, forked workers and long runs."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import ordinal_ext as ox
from python_tests.ecosystem.subjects import BAGS, LOSSES, assert_same_bits, batch, build, step


def all_results(models, seed):
    results = {name: step(model, *batch(name, rows=300, seed=seed)) for name, model in models}
    x, ranks = batch("cnnpor_loss", rows=300, seed=seed)
    return results | {"solve_top_push": list(ox.solve_top_push(x + ranks[:, None], ranks, C1=1))}


@pytest.fixture(scope="module")
def models():
    return [(name, build(name)) for name in LOSSES | BAGS]


def test_threads_share_modules(models):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: all_results(models, seed), range(12)))
    assert_same_bits(results, [all_results(models, seed) for seed in range(12)])


def test_after_a_data_loader_forks(models):
    x, weight = torch.randn(64, 200, 32), torch.randn(64, 32)

    def work(seed):
        return {"threaded": ox.bag_max_conv(x, weight)} | all_results(models, seed)

    threads = torch.get_num_threads()
    torch.set_num_threads(2)  # a thread pool that exists before the fork is what can hang
    try:
        before = [work(seed) for seed in range(2)]
        options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
        in_workers = list(DataLoader(range(2), batch_size=None, collate_fn=work, **options))
        torch.testing.assert_close(in_workers, before)
        assert_same_bits([work(seed) for seed in range(2)], before)
    finally:
        torch.set_num_threads(threads)


def lets_python_run(function):
    """Whether another thread gets a turn between `function`'s start and its end."""
    turns, stop, interval = 0, threading.Event(), sys.getswitchinterval()

    def count():
        nonlocal turns
        while not stop.wait(1e-4):
            turns += 1

    sys.setswitchinterval(1e3)  # so that the GIL changes hands only where it is released
    counter = threading.Thread(target=count)
    counter.start()
    try:
        for _ in range(100):  # a busy machine may not wake the thread in time
            before = turns
            function()
            if turns > before:
                return True
        return False
    finally:
        stop.set()
        counter.join()
        sys.setswitchinterval(interval)


def test_native_code_releases_the_gil():
    x, ranks = torch.randn(20_000, 16), torch.arange(20_000) % 50
    bags, scores, weight = x.view(4, -1, 16), x[:, 0].clone(), x[:256].clone()
    problem = x.numpy(), (ranks == 0).numpy(), torch.zeros(20_000).double().numpy(), 1e-3, 1e-3
    assert not lets_python_run(lambda: sum(range(100_000)))
    assert lets_python_run(lambda: ox.bag_max_conv(bags, weight))
    assert lets_python_run(lambda: ox.adjacent_rank_hinge(scores, ranks, 50))
    assert lets_python_run(lambda: ox._native._C.solve_top_push(*problem))


def resident_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])


def growth(function, calls):
    for _ in range(2_000):
        function()
    before = resident_bytes()
    for _ in range(calls):
        function()
    return resident_bytes() - before


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "name",
    [
        "hinge",
        pytest.param("bags", marks=pytest.mark.slow),
        pytest.param("top_k", marks=pytest.mark.slow),
        pytest.param("maxsim", marks=pytest.mark.slow),
        pytest.param("cnnpor", marks=pytest.mark.slow),
        pytest.param("pos_at_top", marks=pytest.mark.slow),
    ],
)
def test_100_000_steps_leave_resident_memory_flat(name):
    scores, logits, x, weight = (
        torch.randn(shape, requires_grad=True) for shape in (8, (8, 4), (2, 4, 3), (5, 3, 2))
    )
    ranks = torch.arange(8) % 4
    forward = {
        "hinge": lambda: ox.adjacent_rank_hinge(scores, ranks, 4),
        "bags": lambda: ox.bag_max_conv(x, weight, activation="relu").sum(),
        "top_k": lambda: ox.bag_topk_conv(x.view(8, 3), weight, k=2, batch=ranks).sum(),
        "maxsim": lambda: ox.maxsim(x, x, document_mask=ranks.view(2, 4)).sum(),
        "cnnpor": lambda: ox.cnnpor_loss(logits, scores, ranks),
        "pos_at_top": lambda: ox.pos_at_top_loss(scores, ranks),
    }[name]
    # The smallest possible leak, one 32-byte block a step, would come to 3.2 MB.
    assert growth(lambda: forward().backward(), 100_000) < 1_000_000
