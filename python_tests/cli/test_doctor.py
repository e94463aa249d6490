import re
import subprocess

import pytest
import torch

import ordinal_ext as ox
from ordinal_ext import _native
from ordinal_ext.cli.commands import doctor
from ordinal_ext.cli.commands.doctor_checks import all_checks
from python_tests.cuda_emulator import device


def test_every_back_end_is_checked(capsys):
    before = ox.build_info()
    assert doctor.run() == 0
    output = capsys.readouterr().out
    assert all(f"cpu ({isa}): ok" in output for isa in _native.available_isas())
    assert ("cuda:0" in output) == torch.cuda.is_available()
    assert ox.build_info() == before


def test_every_op_that_has_a_reference_is_checked():
    assert {check.op for check in all_checks()} == set(ox.__all__) & set(vars(ox.reference))


def emulated_kernels():
    """Each instance of each `__global__` function, by its place in the emulator's library."""
    sources = "".join(path.read_text() for path in (device.HERE.parents[1] / "csrc").rglob("*.cu*"))
    names = re.findall(r"__global__ void(?: __launch_bounds__\(.*\))?\s+(\w+)\(", sources)
    assert len(names) == sources.count("__global__")
    listed = subprocess.check_output(
        ["nm", "-C", "--defined-only", device.library()._name], text=True
    )
    scope = r"(?:void )?ordinal_ext_emulated::cuda::(?:\(anonymous namespace\)::)?"
    found = re.findall(rf"^(\w+) [tTW] ({scope}(?:{'|'.join(names)})[<(].*\))$", listed, re.M)
    return {int(offset, 16): name for offset, name in found}


def test_its_checks_launch_every_cuda_kernel_and_each_passes(monkeypatch):
    launched, run = set(), device._run

    def run_and_note(*arguments):
        outputs = run(*arguments)
        launched.update(launch.offset for launch in device.launches())
        return outputs

    monkeypatch.setattr(device, "_run", run_and_note)
    with device.emulated():
        assert doctor._first_fault(all_checks(), "cpu") is None
    kernels = emulated_kernels()
    assert launched <= kernels.keys()
    assert [kernels[offset] for offset in kernels.keys() - launched] == []


@pytest.mark.skipif(ox.build_info()["isa"] == "baseline", reason="this processor does not screen")
@pytest.mark.parametrize("op", ["bag_max_conv", "bag_topk_conv"])
def test_its_checks_reach_screening(op):
    _native._C.take_screen_counts()
    assert doctor._first_fault([check for check in all_checks() if check.op == op], "cpu") is None
    screened, recomputed = _native._C.take_screen_counts()
    assert screened > recomputed > 0


def test_a_wrong_answer_is_named(monkeypatch, capsys):
    monkeypatch.setattr(ox, "adjacent_rank_hinge", lambda scores, **_: scores.sum())
    assert doctor.run() == 1
    assert "cpu (baseline): FAILED: adjacent_rank_hinge of 96" in capsys.readouterr().out


@pytest.mark.skipif(ox.build_info()["cuda"], reason="this build has its CUDA kernels")
def test_a_gpu_without_kernels_is_told_how_to_rebuild(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "_first_fault", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "some GPU")
    assert doctor.run() == 1
    assert "ORDINAL_EXT_CUDA=on pip install" in capsys.readouterr().out
