"""What `make wheel` left in dist/, installed away from the clone. `make check-wheel` runs this."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import setup

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def built(pattern):
    found = list(ROOT.glob(f"dist/{pattern}"))
    if not found:
        pytest.skip("run `make wheel` first")
    return found[0]


def link_dependencies(distribution, extras, site, seen):
    for needed in map(Requirement, distribution.requires or []):
        wanted = not needed.marker or any(
            needed.marker.evaluate({"extra": e}) for e in ("", *extras)
        )
        if not wanted or (key := (needed.name, *sorted(needed.extras))) in seen:
            continue
        seen.add(key)
        found = metadata.distribution(needed.name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(found.locate_file(top))
        link_dependencies(found, needed.extras, site, seen)


class Install:
    """The wheel, with links to what it requires and no other package. No program is on PATH."""

    def __init__(self, folder, *extras):
        self.site = folder / "site"
        with zipfile.ZipFile(built("*.whl")) as wheel:
            wheel.extractall(self.site)
        (ours,) = metadata.distributions(path=[str(self.site)])
        link_dependencies(ours, extras, self.site, set())

    def python(self, *arguments, status=0):
        environment = {"PATH": "", "PYTHONPATH": str(self.site), "HOME": str(self.site.parent)}
        done = subprocess.run(
            [sys.executable, "-S", *arguments],
            cwd=self.site.parent,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout + done.stderr


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    return Install(tmp_path_factory.mktemp("core"))


def test_the_sdist_holds_every_source_and_header():
    with tarfile.open(built("*.tar.gz")) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    listing = ["git", "ls-files", "csrc", "ordinal_ext", "CHANGELOG.md"]
    assert set(subprocess.check_output(listing, cwd=ROOT, text=True).split()) <= packed


def test_it_asks_no_more_of_the_system_than_manylinux_2_28_has(core):
    assert "manylinux_2_28" in built("*.whl").name
    libraries = list(core.site.glob("ordinal_ext*/*.so*"))
    assert {path.name.split(".")[0] for path in libraries} <= {"_C", "_cuda"}
    dynamic = subprocess.check_output(["readelf", "-dV", *libraries], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", dynamic))) <= 28
    assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", dynamic))) <= 24
    assert not re.search("RPATH|RUNPATH", dynamic)


def test_the_core_needs_only_torch_and_numpy(core):
    assert "No module named 'sklearn'" in core.python("-c", "import sklearn", status=1)
    assert "cpu (baseline): ok" in core.python("-m", "ordinal_ext", "doctor")
    assert "[train]" in core.python("-c", "import ordinal_ext.training", status=1)
    assert (core.site / "ordinal_ext" / "py.typed").exists()


def test_a_native_error_passes_through_torch(core):
    code = (
        "import torch, ordinal_ext as ox; "
        "ox.adjacent_rank_hinge(torch.ones(1), torch.tensor([7]), 2)"
    )
    assert re.search(r"ValueError: .*7.*0\.\.1", core.python("-c", code, status=1))


def test_it_runs_the_demo(tmp_path):
    output = Install(tmp_path, "train").python("-m", "ordinal_ext", "demo")
    assert "CNNPOR" in output
    assert "ConvMPT" in output


@pytest.mark.skipif(not setup.Toolkit.find(), reason="needs nvcc")
@pytest.mark.skipif(os.environ.get("ORDINAL_EXT_CUDA") == "off", reason="CUDA is turned off")
def test_it_has_cuda_kernels_which_a_cpu_torch_leaves_unloaded(core):
    assert list(core.site.glob("ordinal_ext/_cuda.*.so"))
    code = (
        "import torch; torch.version.cuda = None; import ordinal_ext as ox; "
        "print(ox.build_info()['cuda'], ox._native.missing_cuda())"
    )
    assert "False ordinal_ext's CUDA kernels cannot load under torch" in core.python("-c", code)
