"""How `make gpu-check` takes what goes wrong. Its rehearsal is in test_installs.py."""

import json
import sys
from argparse import Namespace
from functools import partial

import pytest

from tools import gpu_check, gpu_speed
from tools.steps import ROOT, Step, Steps


def statuses(steps):
    return {name: record["status"] for name, record in steps.records.items()}


def test_without_a_gpu_it_says_so_and_writes_no_report(monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_check.torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gpu_check", "--report", str(tmp_path / "report.json")])
    with pytest.raises(SystemExit, match="needs a GPU"):
        gpu_check.main()
    assert not any(tmp_path.iterdir())


def test_a_step_that_fails_or_hangs_is_recorded_and_the_rest_go_on():
    steps = Steps({}, time_limit=1000)
    steps.run(Step("hangs", ["sh", "-c", "sleep 1000 & wait"]), share=1e-4)
    steps.run(Step("fails", ["sh", "-c", "echo why; exit 1"]), Step("passes", ["true"]), share=1)
    assert statuses(steps) == {"hangs": "timed out", "fails": "failed", "passes": "passed"}
    assert steps.records["fails"]["output"] == ["why"]
    assert not steps.passed()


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
    sanitizer.write_text(
        f'#!/bin/sh\ntest "$3 $4" = "--kernel-name kns=ordinal_ext" && {{ {script}; }}'
    )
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
    steps = Steps(environment, 1000, partial(gpu_check.write_report, options))
    gpu_speed.measure_speed(steps, "cpu")

    assert steps.passed()
    report = json.loads(options.report.read_text())
    assert not report["passed"]  # until the last step has ended
    assert list(report["speed"]) == ["bags, float32: weight", "bags, float32: both"]
    for speed in report["speed"].values():
        assert speed["eager"] > 0
        assert {"embedding_bag", "segment_reduce"} <= set(speed["unavailable"])
