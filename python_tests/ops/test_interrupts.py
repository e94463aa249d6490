"""Ctrl-C, or any signal whose handler raises, ends a long native call."""

import signal
import time
from contextlib import contextmanager

import pytest
import torch

import ordinal_ext as ox


@contextmanager
def signal_after(seconds, handler):
    """Counts the process's own time, which a busy machine does not stretch."""
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def assert_interrupted(call, threads):
    start = time.process_time()
    with signal_after(0.1, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        call()
    assert time.process_time() - start < 0.1 + threads


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("features", [64, 256], ids=["plain", "screened"])
def test_the_forward_pass(set_threads, threads, features):
    set_threads(threads)
    x, weight = torch.randn(1, 2000, features), torch.randn(2048, features)
    expected = ox.bag_max_conv(x, weight)
    assert_interrupted(lambda: ox.bag_max_conv(x.expand(8000, -1, -1), weight), threads)
    assert torch.equal(ox.bag_max_conv(x, weight), expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_backward_pass(set_threads, threads):
    set_threads(threads)
    x, weight = torch.randn(1, 1, 2**16).expand(2**16, -1, -1), torch.randn(32, 2**16)
    gradient, indices = torch.ones(2**16, 32), torch.zeros(2**16, 32, dtype=torch.long)
    arguments = (gradient, None, indices, x, weight, None, None, 0, 0, False, True, False)
    assert_interrupted(lambda: torch.ops.ordinal_ext.bag_max_backward(*arguments), threads)


def test_a_handler_that_returns_lets_the_call_finish():
    x, weight, signals = torch.randn(1, 2000, 64), torch.randn(2048, 64), []
    with signal_after(0.01, lambda number, frame: signals.append(number)):
        pooled = ox.bag_max_conv(x.expand(60, -1, -1), weight)
    assert signals == [signal.SIGVTALRM]
    assert torch.equal(pooled, ox.bag_max_conv(x, weight).expand(60, -1))
