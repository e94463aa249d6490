"""`ordinal-ext doctor`: prints the build, and checks every back end against the reference."""

import platform

import torch

from ordinal_ext import _native
from ordinal_ext.cli.commands.doctor_checks import Check, all_checks


def run() -> int:
    """Return the exit status: 1 if a back end is wrong, or if a GPU cannot be used."""
    info = _native.build_info()
    print(f"ordinal-ext {info['version']}, torch {torch.__version__}, ", end="")
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    print(f"CPU instruction set: {info['isa']}")
    print(f"CUDA kernels: {' '.join(info['cuda_archs']) or 'none'}")

    healthy, checks = True, all_checks()
    try:
        for isa in _native.available_isas():
            _native.use_isa(isa)
            healthy &= _report(f"cpu ({isa})", _first_fault(checks, "cpu"))
    finally:
        _native.use_isa(info["isa"])

    if not torch.cuda.is_available():
        print("cuda: not checked, because torch sees no GPU")
        return int(not healthy)
    for index in range(torch.cuda.device_count()):
        name = f"cuda:{index} ({torch.cuda.get_device_name(index)})"
        healthy &= _report(name, _native.missing_cuda() or _first_fault(checks, f"cuda:{index}"))
    return int(not healthy)


def _report(back_end: str, fault: str | None) -> bool:
    print(f"{back_end}: {f'FAILED: {fault}' if fault else 'ok'}", flush=True)
    return not fault


def _first_fault(checks: list[Check], device: str) -> str | None:
    for check in checks:
        try:
            check.run(device)
        except (AssertionError, RuntimeError) as error:
            return f"{check}: {' '.join(str(error).split())}"
    return None
