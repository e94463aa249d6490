"""Real builds, installed outside the checkout. They borrow this environment's torch."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

import setup

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
CAN_BUILD_CUDA = bool(torch.version.cuda and setup.Toolkit.find())
needs_cuda = pytest.mark.skipif(not CAN_BUILD_CUDA, reason="needs nvcc and a CUDA torch")


def run(*command, cwd, status=0, **environment):
    unset = ("ORDINAL_EXT_CUDA", "TORCH_CUDA_ARCH_LIST", "PYTHONPATH")
    inherited = {key: value for key, value in os.environ.items() if key not in unset}
    inherited["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{inherited['PATH']}"
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=inherited | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout + done.stderr


def pip(*arguments, **options):
    return run(
        sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation", **options
    )


class Install:
    def __init__(self, source, folder, **environment):
        self.folder, self.site = folder, folder / "site"
        pip("install", "--no-cache-dir", "--target", self.site, source, cwd=folder, **environment)

    def run(self, *command, **options):
        return run(*command, cwd=self.folder, **{"PYTHONPATH": str(self.site)} | options)

    def build_info(self):
        code = "import json, ordinal_ext as ox; print(json.dumps([ox.__file__, ox.build_info()]))"
        path, info = json.loads(self.run(sys.executable, "-W", "ignore", "-c", code))
        assert Path(path).is_relative_to(self.site)
        return info


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the working tree's files, with nothing built."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.org"
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
        run(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def sdist(checkout):
    code = "from setuptools import build_meta; build_meta.build_sdist('dist')"
    run(sys.executable, "-c", code, cwd=checkout, ORDINAL_EXT_CUDA="off")
    return next(checkout.glob("dist/*.tar.gz"))


@pytest.fixture(scope="module")
def from_wheel(checkout, tmp_path_factory):
    """With no setting at all."""
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", ".", "--wheel-dir", folder, cwd=checkout)
    return Install(next(folder.glob("*.whl")), folder)


@pytest.fixture(scope="module")
def from_sdist(sdist, tmp_path_factory):
    return Install(sdist, tmp_path_factory.mktemp("sdist"), TORCH_CUDA_ARCH_LIST="8.6")


@pytest.fixture(scope="module")
def from_git(checkout, tmp_path_factory):
    return Install(
        f"git+{checkout.as_uri()}", tmp_path_factory.mktemp("git"), ORDINAL_EXT_CUDA="off"
    )


def test_the_sdist_holds_every_source_and_header(checkout, sdist):
    with tarfile.open(sdist) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    assert set(run("git", "ls-files", "csrc", "ordinal_ext", cwd=checkout).split()) <= packed


@pytest.mark.parametrize("source", ["from_wheel", "from_sdist", "from_git"])
def test_each_install_runs_the_demo(request, source):
    install = request.getfixturevalue(source)
    assert install.build_info()["cuda"] == (CAN_BUILD_CUDA and source != "from_git")
    assert (install.site / "ordinal_ext" / "py.typed").exists()
    output = install.run(install.site / "bin" / "ordinal-ext", "demo", CUDA_VISIBLE_DEVICES="")
    assert "CNNPOR" in output
    assert "ConvMPT" in output


@needs_cuda
def test_the_architectures_are_the_default_ones_or_those_asked_for(from_wheel, from_sdist):
    known = setup.Toolkit.find().ask("--list-gpu-code").split()
    wanted = {f"sm_{arch}" for arch in (75, 80, 86, 89, 90, 100, 120)} & set(known)
    assert wanted <= set(from_wheel.build_info()["cuda_archs"])
    assert from_sdist.build_info()["cuda_archs"] == ["sm_86"]


@needs_cuda
def test_a_cuda_build_under_a_cpu_torch_runs_and_says_what_it_lacks(from_sdist):
    code = (
        "import torch; torch.version.cuda = None; import ordinal_ext as ox; "
        "print(ox.build_info()['cuda'], ox._native.missing_cuda())"
    )
    output = from_sdist.run(sys.executable, "-c", code)
    assert "False ordinal_ext's CUDA kernels cannot load under torch" in output


def link_with_dependencies(name, extras, site, seen):
    if (name, *extras) in seen:
        return
    seen.add((name, *extras))
    distribution = metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(distribution.locate_file(top))
    for needed in map(Requirement, distribution.requires or []):
        if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *extras)):
            link_with_dependencies(needed.name, sorted(needed.extras), site, seen)


def test_the_core_needs_only_torch_and_numpy(from_wheel, tmp_path):
    for name in ("torch", "numpy"):
        link_with_dependencies(name, [], tmp_path, set())

    def python(*arguments, **options):
        path = f"{from_wheel.site}{os.pathsep}{tmp_path}"
        return from_wheel.run(sys.executable, "-S", *arguments, PYTHONPATH=path, **options)

    assert "No module named 'sklearn'" in python("-c", "import sklearn", status=1)
    python("-c", "import ordinal_ext as ox; ox.nn.BagMaxConv, ox.metrics.mae, ox.RankSampler")
    assert "cpu (baseline): ok" in python("-m", "ordinal_ext", "doctor")
    assert "[train]" in python("-c", "import ordinal_ext.training", status=1)


@needs_cuda
def test_every_step_of_gpu_check_that_needs_no_gpu(checkout, from_wheel, tmp_path):
    # After `from_wheel`, so that only the CUDA library is built again.
    path = tmp_path / "report.json"
    options = "--rehearse", "--report", path, "--time-limit", 3000
    run(sys.executable, "-m", "tools.gpu_check", *options, cwd=checkout, CUDA_VISIBLE_DEVICES="")
    report = json.loads(path.read_text())
    skipped = [name for name, step in report["steps"].items() if step["status"] != "passed"]
    assert skipped == ["compute-sanitizer"]
    assert all(speed["eager"] > 0 for speed in report["speed"].values())
    assert not any(speed["unavailable"] for speed in report["speed"].values())
    assert "sm_90" in "".join(report["steps"]["doctor"]["output"])
