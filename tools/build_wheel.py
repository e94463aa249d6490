"""Builds the sdist, and from it a manylinux_2_28 wheel, on any Linux and with no container.

The compiler is conda-forge's GCC, on the headers and libraries of glibc 2.28. The build uses the
torch of the Python that runs this, and needs micromamba, auditwheel and patchelf on PATH.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BUILD, DIST = ROOT / "build" / "wheel", ROOT / "dist"
MACHINE = platform.machine()
SUBDIR = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"
COMPILER = [f"gxx_{SUBDIR}=13", f"sysroot_{SUBDIR}=2.28"]
OLD_RUNTIME = ["libstdcxx-ng=7.5"]  # GLIBCXX_3.4.24, the newest that the policy allows


def run(*command: str | Path, cwd: Path = ROOT, **environment: str) -> None:
    subprocess.run(command, cwd=cwd, env=os.environ | environment, check=True)


def install(name: str, packages: list[str]) -> Path:
    prefix = BUILD / name
    if not (prefix / "conda-meta" / "history").exists():
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages)
    return prefix


def toolchain() -> dict[str, str]:
    """The variables that make setuptools compile and link with it."""
    compiler, runtime = install("compiler", COMPILER), install("runtime", OLD_RUNTIME)
    (home,) = compiler.glob("lib/gcc/*/*/include")
    specs = home.parent / "specs"  # which would write the compiler's own path into every library
    specs.write_text(re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text()))

    # Exceptions pass between our code and torch's, so both must use the system's libstdc++. As in
    # manylinux's own images, only the few functions that an old one lacks are linked statically.
    libraries = f"{runtime}/lib/libstdc++.so.6 {home.parent}/libstdc++.a"
    (BUILD / "libstdc++.so").write_text(f"INPUT({libraries})\n")

    tools = f"{compiler}/bin/{MACHINE}-conda-linux-gnu"
    link = f"{tools}-g++ -shared -s -L{BUILD} -Wl,--exclude-libs,ALL"
    return {"CC": f"{tools}-gcc", "CXX": f"{tools}-g++", "LDSHARED": link, "LDCXXSHARED": link}


def main() -> None:
    if not shutil.which("micromamba"):
        raise SystemExit("make wheel needs micromamba on PATH, to fetch a compiler for glibc 2.28")
    variables, source = toolchain(), BUILD / "source"
    for folder in (source, DIST):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()

    backend = sys.executable, "-W", "ignore", "-c"
    step = "from setuptools import build_meta; build_meta.build_{}({!r})"
    run(*backend, step.format("sdist", str(DIST)), ORDINAL_EXT_CUDA="off")
    run("tar", "-x", "--strip-components=1", "-f", *DIST.glob("*.tar.gz"), cwd=source)
    run(*backend, step.format("wheel", "dist"), cwd=source, **variables)
    policy = "--only-plat", f"--plat=manylinux_2_28_{MACHINE}", "--exclude=libtorch*.so"
    run("auditwheel", "repair", *policy, "--wheel-dir", DIST, *source.glob("dist/*.whl"))


if __name__ == "__main__":
    main()
