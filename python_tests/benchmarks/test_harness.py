"""Whatever a contender does, the others keep their figures."""

import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path
from unittest import mock

import pytest
import torch

from benchmarks import harness
from benchmarks.harness import case, gpu, limits, supervisor
from benchmarks.harness.timing import time_by_turns


def right():
    return torch.ones(3)


def check(_, result):
    harness.check_close(result, right(), 1e-6)


def unruly_benchmark():
    options = harness.parser(None).parse_args()
    peers = {
        "sound": right,
        "wrong": lambda: 2 * right(),
        "raises": lambda: 1 / 0,
        "runs out of memory": lambda: torch.empty(2**60),
        "crashes": lambda: os._exit(9),
        "hangs": lambda: time.sleep(1000),
    }

    def against_all(ours):
        return lambda: harness.Case({harness.OURS: ours, **peers}, check, {"bare": lambda: None})

    def after_reading_the_results():
        written = [done["case"] for done in json.loads(options.json.read_text())["cases"]]
        return harness.Case({harness.OURS: right}, notes={"written": written})

    cases = {("sound", name): against_all(right) for name in ("first", "second")}
    cases |= {("ours", name): against_all(peers[name]) for name in ("wrong", "crashes")}
    cases["other", "no set-up"] = lambda: 1 / 0
    cases["other", "last"] = after_reading_the_results
    harness.run(cases, options)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path = tmp_path_factory.mktemp("harness") / "results.json"
    code = "from python_tests.benchmarks.test_harness import *; unruly_benchmark()"
    command = [sys.executable, "-c", code, "--rounds", "1", "--patience", "3", "--json", path]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.stderr.endswith("3 of 6 cases failed\n")
    assert ended.returncode == 1
    return json.loads(path.read_text())


def test_a_peer_that_misbehaves_is_recorded_as_unavailable(results):
    for record in results["cases"][:2]:
        assert set(record["contenders"]) == {harness.OURS, "sound", "bare"}
        assert record["fastest_peer"] == "sound"
        causes = record["unavailable"]
        assert "the result is wrong" in causes["wrong"]
        assert "ZeroDivisionError" in causes["raises"]
        assert "allocate memory" in causes["runs out of memory"]
        assert causes["crashes"] == "the process died with status 9"
        assert causes["hangs"] == "a call took over 3 s"


def test_a_failure_of_ours_gives_no_ratio_and_no_mean(results):
    assert [set(record) for record in results["cases"][2:5]] == [{"group", "case", "failed"}] * 3
    assert list(results["geometric_means"]) == ["sound"]


def test_results_are_written_as_they_come(results):
    assert results["cases"][-1]["written"][:2] == ["first", "second"]


def test_a_hopeless_peer_is_timed_once_but_a_yardstick_every_time():
    seconds, turns = {"ours": 9, "quick": 1, "slow": 5, "yardstick": 9}, []

    def turn(name, sample):
        turns.append(name)
        return sample()

    assert time_by_turns(seconds, 3, lambda time: time, turn, ["quick", "slow"]) == seconds
    assert [turns.count(name) for name in seconds] == [3, 3, 1, 3]


class PretendGpu:
    """Enough of `torch.cuda` to follow the timing's logic. A call advances the clock by hand."""

    def __init__(self):
        self.milliseconds, self.forbids_waits, self.capture = 0.0, False, None

    def spend(self, host, device, waits=False):
        if waits and self.forbids_waits:
            raise RuntimeError("called a synchronizing CUDA operation")
        self.milliseconds += host + device
        if self.capture:
            self.capture.replay = lambda: self.spend(0, device)

    def Event(self, enable_timing):
        event = mock.Mock()
        event.record = lambda: setattr(event, "at", self.milliseconds)
        event.elapsed_time = lambda end: end.at - event.at
        return event

    @contextlib.contextmanager
    def graph(self, graph, pool, stream):
        self.capture = graph
        yield
        self.capture = None

    def set_sync_debug_mode(self, mode):
        self.forbids_waits = mode == "error"


def test_on_a_gpu_each_contender_is_timed_eagerly_and_as_a_graph(monkeypatch):
    pretend = PretendGpu()
    for name in ("Event", "graph", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, getattr(pretend, name))
    for name in ("Stream", "stream", "CUDAGraph", "synchronize", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: mock.MagicMock())
    monkeypatch.setattr(gpu, "_cache_filler", right)
    monkeypatch.setattr(gpu, "ceilings", lambda _: {"flops": 1e6, "bytes": 1e4})
    monkeypatch.setattr(case, "peak_megabytes", lambda *_: 1.0)
    contenders = {
        harness.OURS: lambda: pretend.spend(3, 1),
        "waits": lambda: pretend.spend(6, 2, waits=True),
        "captured": lambda: pretend.spend(7, 5),
    }
    _reader, writer = multiprocessing.Pipe()
    record = case.measure(
        harness.Case(contenders, work=harness.Work(flops=500, bytes=1)),
        supervisor.Turns(writer, {}),
        Namespace(device="cuda", dtype="float32", rounds=1),
    )
    assert (record["ratio"], record["fastest_peer"]) == (2, "waits")
    assert (record["graph"]["ratio"], record["graph"]["fastest_peer"]) == (5, "captured")
    assert record["graph"]["share_of_peak"] == {"arithmetic": 0.5, "bandwidth": 0.1}
    assert list(record["unavailable"]) == ["waits, as a graph"]


@pytest.mark.parametrize(
    ("work", "multiple", "bound"),
    [
        (harness.Work(flops=60, bytes=1, int8_flops=40), 4, "arithmetic"),
        (harness.Work(flops=10, bytes=12), 2, "memory"),
    ],
)
def test_the_limit_is_that_of_the_slower_resource(monkeypatch, work, multiple, bound):
    monkeypatch.setattr(limits, "peaks", lambda _: {"float32": 10, "int8": 40, "bytes": 2})
    found = limits.limit(work, seconds=12)
    assert (found["multiple"], found["bound"]) == (multiple, bound)
