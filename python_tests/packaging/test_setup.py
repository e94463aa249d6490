"""How setup.py chooses its compilers, against stand-ins; and what a build without CUDA says."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import ordinal_ext as ox
import setup

NVCC = """#!/bin/sh
case $1 in
  --version) echo 'Cuda compilation tools, release 12.6, V12.6.85';;
  --list-gpu-code) printf 'sm_%s\\n' 70 75 80 86 87 89 90;;
  --dryrun) echo '#$ _HERE_=/opt/real/bin' >&2; echo '#$ INCLUDES="-I/opt/real/x/include" ' >&2;;
esac
"""


@pytest.fixture(autouse=True)
def _machine_with_cuda_12(tmp_path, monkeypatch):
    nvcc = tmp_path / "bin" / "nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(NVCC)
    nvcc.chmod(0o755)
    ours = ("ORDINAL_EXT_CUDA", "TORCH_CUDA_ARCH_LIST")
    environment = {key: value for key, value in os.environ.items() if key not in ours}
    monkeypatch.setattr(os, "environ", environment | {"CUDA_HOME": str(tmp_path)})
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(setup.cpp_extension, "CUDA_HOME", None)


def test_the_default_architectures_are_those_that_the_toolkit_has():
    setup.cuda_extension(setup.choose_toolkit())
    assert os.environ["TORCH_CUDA_ARCH_LIST"] == "7.5;8.0;8.6;8.9;9.0+PTX"


def test_the_users_architectures_are_kept():
    os.environ["TORCH_CUDA_ARCH_LIST"] = "8.7"
    setup.cuda_extension(setup.choose_toolkit())
    assert os.environ["TORCH_CUDA_ARCH_LIST"] == "8.7"


def test_a_wrapper_script_leads_to_the_real_toolkit():
    extension = setup.cuda_extension(setup.choose_toolkit())
    assert setup.cpp_extension.CUDA_HOME == "/opt/real"
    assert "/opt/real/x/include" in extension.include_dirs


def test_a_toolkit_that_does_not_match_torch_stops_the_build(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(SystemExit, match=r"CUDA 12\.6.*CUDA 13\.0.*--no-build-isolation"):
        setup.choose_toolkit()
    os.environ["ORDINAL_EXT_CUDA"] = "off"
    assert setup.choose_toolkit() is None


@pytest.mark.parametrize("lack", ["nvcc is neither", "is not a CUDA build"])
def test_only_on_insists_on_cuda(monkeypatch, capsys, lack):
    if "nvcc" in lack:
        monkeypatch.setattr(setup.shutil, "which", lambda _: None)
    else:
        monkeypatch.setattr(torch.version, "cuda", None)
    assert setup.choose_toolkit() is None
    assert lack in capsys.readouterr().out
    os.environ["ORDINAL_EXT_CUDA"] = "on"
    with pytest.raises(SystemExit, match=f"ORDINAL_EXT_CUDA is on, but .*{lack}"):
        setup.choose_toolkit()


def test_an_unknown_setting_is_refused():
    os.environ["ORDINAL_EXT_CUDA"] = "1"
    with pytest.raises(SystemExit, match="ORDINAL_EXT_CUDA is '1', but must be auto, on or off"):
        setup.choose_toolkit()


@pytest.mark.skipif(ox.build_info()["cuda"], reason="this build has its CUDA kernels")
def test_without_cuda_kernels_a_cuda_call_says_how_to_rebuild():
    as_if_on_a_gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    with pytest.raises(RuntimeError, match="ORDINAL_EXT_CUDA=on pip install"):
        torch.ops.ordinal_ext.mask_rows.default.redispatch(as_if_on_a_gpu, torch.ones(1))


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_other_systems_build_for_the_cpu_alone(monkeypatch, system):
    monkeypatch.setattr(setup.sys, "platform", system)
    assert setup.choose_toolkit() is None
    os.environ["ORDINAL_EXT_CUDA"] = "on"
    with pytest.raises(SystemExit, match="only on Linux"):
        setup.choose_toolkit()


@pytest.mark.parametrize(
    "folder", ["bin", "Microsoft Visual Studio/2022/Community/VC/Tools/Llvm/x64/bin"]
)
def test_windows_needs_a_recent_clang_cl(tmp_path, folder):
    os.environ.update(PATH=str(tmp_path / "bin"), PROGRAMFILES=str(tmp_path))
    compiler = tmp_path / folder / ("clang-cl" if folder == "bin" else "clang-cl.exe")
    compiler.parent.mkdir(parents=True, exist_ok=True)
    for version in ("18.1.8", "19.1.5"):
        with pytest.raises(SystemExit, match=r"clang-cl 19 or later.*Visual Studio Installer"):
            setup.find_clang_cl()
        compiler.write_text(f"#!/bin/sh\necho clang version {version}")
        compiler.chmod(0o755)
    assert setup.find_clang_cl() == str(compiler)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs Clang")
def test_clang_cl_takes_its_flags_and_fuses_no_product(tmp_path):
    (tmp_path / "a.cpp").write_text("float f(float a, float b, float c) { return a * b + c; }")
    driver = "clang", "--driver-mode=cl", "--target=x86_64-windows-msvc", "/WX", "/arch:AVX2"
    subprocess.run([*driver, *setup.CLANG_CL_FLAGS, "/c", "/Fa", "a.cpp"], cwd=tmp_path, check=True)
    assert "vmulss" in (tmp_path / "a.asm").read_text()


@pytest.mark.skipif(
    not (torch.version.cuda and list(Path(ox.__file__).parent.glob("_cuda.*"))),
    reason="needs the CUDA kernels and a CUDA torch",
)
def test_cuda_kernels_that_were_built_load_without_a_driver():
    assert ox.build_info()["cuda_archs"], ox._native.missing_cuda()


def test_the_description_for_an_index_has_no_link_that_leads_nowhere(monkeypatch):
    monkeypatch.chdir(Path(setup.__file__).parent)
    text = setup.description()
    assert "import ordinal_ext as ox" in text
    assert not re.search(r"\]\((?!https?:)", text)


def test_the_changelog_begins_with_this_version():
    text = (Path(setup.__file__).parent / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.findall(r"^## (.*)", text, re.MULTILINE)[0] == ox.__version__
