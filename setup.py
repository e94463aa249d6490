"""Builds the native libraries. Everything else about the package is in pyproject.toml."""

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pybind11
import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from torch.utils import cpp_extension
from torch.utils.cpp_extension import BuildExtension, CppExtension

SOURCE = Path("csrc")

# With the stable ABI, one build loads under every torch from 2.10 on.
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
# Results must not depend on which products and sums the compiler chooses to fuse.
ARITHMETIC = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
CXX_FLAGS = [*ARITHMETIC, "-g0", "-fvisibility=hidden", STABLE_ABI]
CLANG_CL_FLAGS = ["/std:c++20", "/utf-8", *(f"/clang:{flag}" for flag in ARITHMETIC), STABLE_ABI]
OLDEST_CLANG_CL = 19  # whose headers first offer each instruction set to single functions
X86_TARGETS = ["AVX2", "AVX512"]
NVCC_FLAGS = ["-O3", "-std=c++17", "--fmad=false", "-Xcompiler=-fvisibility=hidden"]

# A library of its own, so that the rest loads under a torch without CUDA.
CUDA_LIBRARY = "ordinal_ext._cuda"
CUDA_ARCHS = [75, 80, 86, 89, 90, 100, *([110] if platform.machine() == "aarch64" else []), 120]


def files(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in SOURCE.rglob(pattern))


def for_target(source: str, target: str) -> str:
    """A file that compiles `source` for another instruction set: see csrc/isa/target.h."""
    name = Path(source).relative_to(SOURCE).as_posix()
    path = Path("build", target, name)
    text = f"#if defined(__x86_64__)\n#define OX_TARGET_{target}\n#include <{name}>\n#endif\n"
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return str(path)


def add_targets(extension: Extension) -> None:
    copies = [for_target(source, target) for source in files("*.isa.cpp") for target in X86_TARGETS]
    extension.sources = sorted({*extension.sources, *copies})


def cpu_extension() -> Extension:
    extension = CppExtension(
        "ordinal_ext._C",
        sources=[path for path in files("*.cpp") if "cuda" not in path],
        depends=files("*.h"),
        include_dirs=[str(SOURCE.resolve()), pybind11.get_include()],
        extra_compile_args=CLANG_CL_FLAGS if sys.platform == "win32" else {"cxx": CXX_FLAGS},
    )
    extension.libraries = ["torch_cpu"]  # the only one with a stable interface
    return extension


@dataclass(frozen=True)
class Toolkit:
    nvcc: str

    @classmethod
    def find(cls) -> "Toolkit | None":
        homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
        places = [
            *(f"{home}/bin/nvcc" for home in homes if home),
            "nvcc",
            "/usr/local/cuda/bin/nvcc",
        ]
        nvcc = next(filter(None, map(shutil.which, places)), None)
        return cls(nvcc) if nvcc else None

    def ask(self, *arguments: str) -> str:
        return subprocess.check_output([self.nvcc, *arguments], stderr=subprocess.STDOUT, text=True)

    def version(self) -> str:
        return re.findall(r"release (\d+\.\d+)", self.ask("--version"))[0]

    def folders(self) -> tuple[Path, list[str], list[str]]:
        """Its home, headers and libraries. Only nvcc knows them: its own path may be a script's."""
        settings = dict(
            re.findall(r"^#\$ (\w+)=(.*)", self.ask("--dryrun", "any.cu"), re.MULTILINE)
        )
        home = Path(settings["_HERE_"]).parent
        headers = re.findall(r'"-I([^"]+)"', settings.get("INCLUDES", ""))
        libraries = re.findall(r'"-L([^"]+)"', settings.get("LIBRARIES", ""))
        return home, headers, [*libraries, str(home / "lib")]

    def default_archs(self) -> str:
        known = self.ask("--list-gpu-code").split()
        return ";".join(f"{arch / 10}" for arch in CUDA_ARCHS if f"sm_{arch}" in known) + "+PTX"


def choose_toolkit() -> Toolkit | None:
    """The toolkit to build the CUDA kernels with, or None if they are not to be built."""
    mode = os.environ.get("ORDINAL_EXT_CUDA") or "auto"
    if mode not in ("auto", "on", "off"):
        raise SystemExit(f"ORDINAL_EXT_CUDA is {mode!r}, but must be auto, on or off")
    if mode == "off":
        return None
    if sys.platform != "linux":
        if mode == "on":
            raise SystemExit("ORDINAL_EXT_CUDA is on, but the CUDA kernels build only on Linux")
        return None
    toolkit = Toolkit.find()
    if not toolkit or not torch.version.cuda:
        lack = (
            f"the build's torch, {torch.__version__}, is not a CUDA build"
            if toolkit
            else "nvcc is neither on PATH nor under CUDA_HOME"
        )
        if mode == "on":
            raise SystemExit(f"ORDINAL_EXT_CUDA is on, but {lack}")
        print(f"Building without the CUDA kernels: {lack}")
        return None
    if toolkit.version().split(".")[0] != torch.version.cuda.split(".")[0]:
        raise SystemExit(
            f"{toolkit.nvcc} is from CUDA {toolkit.version()}, but the build's torch, "
            f"{torch.__version__}, is for CUDA {torch.version.cuda}. An isolated build sees the "
            "newest torch: to use your own, pass --no-build-isolation to pip. Or point CUDA_HOME "
            "at a matching toolkit, or set ORDINAL_EXT_CUDA=off to build for the CPU alone."
        )
    return toolkit


def cuda_extension(toolkit: Toolkit) -> Extension:
    home, headers, libraries = toolkit.folders()
    cpp_extension.CUDA_HOME = str(home)
    if not os.environ.get("TORCH_CUDA_ARCH_LIST"):  # torch's own default needs a GPU
        os.environ["TORCH_CUDA_ARCH_LIST"] = toolkit.default_archs()
    host = [
        "binding/cuda",
        "binding/bag_pool",
        "binding/bag_rows",
        "binding/losses",
        "binding/maxsim",
        "binding/tensors",
        "bag_pool/bags",
        "maxsim/corpus",
    ]
    extension = CppExtension(
        CUDA_LIBRARY,
        sources=[*files("*.cu"), *(f"{SOURCE / name}.cpp" for name in host)],
        include_dirs=[str(SOURCE.resolve()), *headers],
        library_dirs=libraries,
        extra_compile_args={"cxx": [*CXX_FLAGS, "-DUSE_CUDA"], "nvcc": NVCC_FLAGS},
        extra_link_args=["-Wl,--exclude-libs,ALL"],
    )
    # With a private, static runtime, it does not matter which one torch brings.
    extension.libraries = ["torch_cpu", "torch_cuda", "cudart_static", "dl", "pthread", "rt"]
    return extension


class Build(BuildExtension):
    """Keeps an earlier build's CUDA settings out of this one: setuptools looks only at dates."""

    def run(self) -> None:
        name = self.get_ext_filename(CUDA_LIBRARY)
        for folder in (self.build_lib, *(["."] if self.inplace else [])):
            Path(folder, name).unlink(missing_ok=True)
        super().run()

    def build_extension(self, extension: Extension) -> None:
        if extension.name == CUDA_LIBRARY:  # it is last, and compiles some files with other flags
            self.build_temp = os.path.join(self.build_temp, "cuda")
        else:
            add_targets(extension)
        super().build_extension(extension)


def find_clang_cl() -> str:
    """MSVC has neither the vector types nor the per-function targets that the kernels use."""
    studios = Path(os.environ.get("PROGRAMFILES", ""), "Microsoft Visual Studio")
    places = ["clang-cl", *map(str, studios.glob("*/*/VC/Tools/Llvm/x64/bin/clang-cl.exe"))]
    for compiler in filter(None, map(shutil.which, places)):
        banner = subprocess.check_output([compiler, "--version"], text=True)
        if int(re.findall(r"version (\d+)", banner)[0]) >= OLDEST_CLANG_CL:
            return compiler
    raise SystemExit(
        f"On Windows, ordinal-ext builds with clang-cl {OLDEST_CLANG_CL} or later, and none was "
        "found. Add 'C++ Clang tools for Windows' in the Visual Studio Installer, or put LLVM's "
        "on PATH."
    )


class WindowsBuild(build_ext):
    """setuptools' own build, since torch's always calls MSVC."""

    def build_extension(self, extension: Extension) -> None:
        if not self.compiler.initialized:
            self.compiler.initialize()
        self.compiler.cc = find_clang_cl()
        add_targets(extension)
        super().build_extension(extension)


def description() -> str:
    """The README without its relative links and pictures, which lead nowhere on a package index."""
    text = Path("README.md").read_text(encoding="utf-8")
    text = re.sub(r"!\[[^]]*\]\((?!https?:)[^)]*\)\n*", "", text)
    return re.sub(r"\[([^]]*)\]\((?!https?:)[^)\s]*\)", r"\1", text)


if __name__ == "__main__":
    if sys.platform == "win32":
        find_clang_cl()  # so that its lack is the first thing that pip reports
    toolkit = choose_toolkit()
    setup(
        ext_modules=[cpu_extension(), *([cuda_extension(toolkit)] if toolkit else [])],
        cmdclass={"build_ext": WindowsBuild if sys.platform == "win32" else Build},
        long_description=description(),
        long_description_content_type="text/markdown",
    )
