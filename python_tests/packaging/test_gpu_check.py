"""How `make gpu-check` takes what goes wrong, and its rehearsal."""

import json
import os
import shutil
import subprocess
import sys
from argparse import Namespace
from functools import partial

import pytest
import torch

import setup
from tools import gpu_check, gpu_speed
from tools.steps import ROOT, Step, Steps


def statuses(steps):
    return {name: record["status"] for name, record in steps.records.items()}


def test_without_a_gpu_it_says_so_and_writes_no_report(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gpu_check", "--report", str(tmp_path / "report.json")])
    with pytest.raises(SystemExit, match="needs a GPU"):
        gpu_check.main()
    assert not any(tmp_path.iterdir())


def test_a_step_that_fails_or_hangs_is_recorded_and_the_rest_go_on(monkeypatch):
    monkeypatch.setattr("tools.steps.GRACE_SECONDS", 0.2)
    steps = Steps({}, time_limit=1000)
    steps.run(Step("hangs", ["sh", "-c", "trap '' INT; sleep 1000 & wait"]), share=1e-4)
    steps.run(Step("fails", ["sh", "-c", "echo why; exit 1"]), Step("passes", ["true"]), share=1)
    assert statuses(steps) == {"hangs": "timed out", "fails": "failed", "passes": "passed"}
    assert steps.records["fails"]["output"] == ["why"]
    assert not steps.passed()


def test_a_step_that_runs_out_of_time_first_says_what_it_found():
    steps = Steps({}, time_limit=1000)
    script = "trap 'echo 3 tests failed; exit 2' INT; sleep 1000 & wait"
    steps.run(Step("slow", ["sh", "-c", script], may_time_out=True), share=2e-3)
    assert statuses(steps) == {"slow": "timed out"}
    assert steps.records["slow"]["output"] == ["3 tests failed"]
    assert steps.passed()
    steps.run(Step("wrong", ["false"], may_time_out=True), share=1)
    assert not steps.passed()


def test_nothing_starts_after_the_time_limit():
    steps = Steps({}, time_limit=0)
    steps.run(Step("late", ["no-such-program"]), share=1)
    assert statuses(steps) == {"late": "timed out"}
    assert not steps.passed()


FAULTY_TESTS = """
import pytest, torch

pytestmark = pytest.mark.gpu

def test_that_leaves_the_gpu_unusable():
    def synchronize():
        raise RuntimeError("an illegal memory access")
    torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, synchronize
    torch.cuda.synchronize()

def test_after_it():
    assert torch.cuda.synchronize.__module__ == "torch.cuda"
"""


def test_neither_a_fault_on_the_gpu_nor_a_missing_package_costs_other_tests(tmp_path):
    (tmp_path / "test_faulty.py").write_text(FAULTY_TESTS)
    (tmp_path / "test_theirs.py").write_text("import an_absent_package")
    (tmp_path / "test_ours.py").write_text("import tools.absent")
    command = [*gpu_check.PYTEST, "-n", "1", "--rootdir", tmp_path, tmp_path]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert "RuntimeError: an illegal memory access" in output
    assert "an_absent_package is not installed" in output
    assert "No module named 'tools.absent'" in output
    assert "1 passed" in output


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("exit 0", "passed"),
        ("echo 'Invalid __global__ write'; exit 1", "failed"),
        ("echo 'Error: Device not supported'; exit 1", "skipped"),
    ],
)
def test_the_sanitizers_verdicts(tmp_path, script, status):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(f'#!/bin/sh\ntest "$2" = --kernel-name=kns=ordinal_ext && {{ {script}; }}')
    sanitizer.chmod(0o755)
    steps = Steps({}, time_limit=1000)
    steps.run(*gpu_check.sanitizer_steps(str(sanitizer)), share=1)
    assert list(statuses(steps).values()) == [status] * 3


BROKEN_PEERS = """
import time, torch
torch.segment_reduce = lambda *_, **__: time.sleep(1000)
torch.nn.functional.embedding_bag = None
"""


def test_peers_that_fail_and_hang_still_leave_a_full_report(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BROKEN_PEERS)
    (bags,) = [one for one in gpu_speed.BENCHMARKS if one.name == "bags, float32"]
    monkeypatch.setattr(gpu_speed, "BENCHMARKS", [bags])
    monkeypatch.setattr(gpu_speed, "PATIENCE", 4)
    options = Namespace(report=tmp_path / "report.json", rehearse=True, parts=["speed"])
    environment = {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    steps = Steps(environment, 1000, partial(gpu_check.write_report, options, {}))
    gpu_speed.measure_speed(steps, "cpu")

    assert steps.passed()
    report = json.loads(options.report.read_text())
    assert not report["passed"]  # until the last step has ended
    assert list(report["speed"]) == ["bags, float32: weight", "bags, float32: both"]
    for speed in report["speed"].values():
        assert speed["eager"] > 0
        assert {"embedding_bag", "segment_reduce"} <= set(speed["unavailable"])


@pytest.mark.slow
@pytest.mark.skipif(
    not (torch.version.cuda and setup.Toolkit.find()), reason="needs nvcc and a CUDA torch"
)
def test_every_step_that_needs_no_gpu(tmp_path):
    listing = ["git", "ls-files", "-co", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).is_file():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / name)
    options = "--rehearse", "--report", "report.json", "--time-limit", "3000"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "tools.gpu_check", *options]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    skipped = [name for name, step in report["steps"].items() if step["status"] != "passed"]
    assert skipped == ["compute-sanitizer"]
    assert all(speed["eager"] > 0 for speed in report["speed"].values())
    assert not any(speed["unavailable"] for speed in report["speed"].values())
    assert "sm_90" in "".join(report["steps"]["doctor"]["output"])
