"""Builds, tests, sanitizes, trains and benchmarks on the GPU, and writes one JSON report.

It uses the Python and torch that run it, needs no network and no data, and ends within ten minutes.
"""

import argparse
import json
import os
import platform
import shutil
import sys
from functools import partial
from pathlib import Path

from tools import gpu_speed
from tools.steps import ROOT, Step, Steps

try:
    import torch
except ModuleNotFoundError:
    raise SystemExit(
        f"gpu-check needs a GPU and a CUDA torch, but {sys.executable} has no torch. "
        "Run it with one that has: path/to/python -m tools.gpu_check"
    ) from None

TIME_LIMIT = 560
PARTS = ["answers", "speed"]

PYTHON = sys.executable
DOCTOR = [PYTHON, "-m", "ordinal_ext", "doctor"]
PYTEST = [PYTHON, "-m", "pytest", "-q", "-rfE", "--tb=short", "-m", "gpu", "-p", "no:cacheprovider"]
PYTEST += ["--continue-on-collection-errors"]
TEST_FOLDERS = ["ops", "cuda_emulator", "nn", "ecosystem", "training"]
# The solver never runs on a GPU, and its tests import a package that the machine may lack.
NOT_THE_SOLVER = "--ignore-glob=*top_push*"
# Matched within mangled names. Watching torch's kernels too would take most of the time.
OUR_KERNELS = ["--kernel-name", "kns=ordinal_ext"]


def sanitizer_steps(sanitizer: str) -> list[Step]:
    return [
        Step(
            f"compute-sanitizer {tool}",
            [sanitizer, "--tool", tool, *OUR_KERNELS, "--error-exitcode", "1", *DOCTOR],
            # Inside the caching allocator's blocks, an overrun would go unseen.
            environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
            cannot_run="Device not supported",
        )
        for tool in ("memcheck", "racecheck", "synccheck")
    ]


def answer_steps(steps: Steps, device: str) -> list[Step]:
    checks = [
        Step("doctor", DOCTOR),
        *(
            Step(f"tests of {folder}", [*PYTEST, f"python_tests/{folder}", NOT_THE_SOLVER])
            for folder in TEST_FOLDERS
        ),
        Step("training", [PYTHON, "-m", "tools.train_both", "--device", device], json_option=True),
    ]
    if device == "cuda" and (sanitizer := shutil.which("compute-sanitizer")):
        checks += sanitizer_steps(sanitizer)
    else:
        steps.skip("compute-sanitizer", "it is not on PATH" if device == "cuda" else "no GPU")
    return checks


def write_report(options: argparse.Namespace, steps: Steps, *, finished: bool = False) -> None:
    report = {
        "passed": finished and steps.passed(),
        "finished": finished,
        "rehearsal": options.rehearse,
        "parts": options.parts,
        "gpu": None if options.rehearse else torch.cuda.get_device_name(),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "speed": gpu_speed.summary(steps),
        "steps": steps.records,
    }
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text(json.dumps(report, indent=1) + "\n")


def print_speed(steps: Steps) -> None:
    print(f"\n{'Times as fast as the fastest composition':56}{'eager':>8}{'graph':>8}{'floor':>8}")
    for name, speed in gpu_speed.summary(steps).items():
        figures = "".join(f"{speed[key] or '':>8}" for key in ("eager", "graph", "floor"))
        print(f"{name:56}{figures}{'  not met' if speed['met'] is False else ''}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=ROOT / "benchmarks/results/gpu_check.json")
    parser.add_argument("--time-limit", type=float, default=TIME_LIMIT, help="in seconds")
    parser.add_argument("--rehearse", action="store_true", help="run every step that needs no GPU")
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=PARTS, help="one alone has all the time"
    )
    options = parser.parse_args()
    if not options.rehearse and not torch.cuda.is_available():
        raise SystemExit(f"gpu-check needs a GPU, but torch {torch.__version__} sees none")
    device, archs = ("cpu", "9.0") if options.rehearse else ("cuda", "native")

    environment = {
        "ORDINAL_EXT_CUDA": "on",
        "TORCH_CUDA_ARCH_LIST": archs,
        "OMP_NUM_THREADS": "2",  # the checks run side by side
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PATH": os.pathsep.join([str(Path(PYTHON).parent), os.environ["PATH"]]),  # for ninja
    }
    steps = Steps(environment, options.time_limit, partial(write_report, options))
    steps.run(Step("build", [PYTHON, "setup.py", "-q", "build_ext", "--inplace"]), share=0.6)
    if steps.passed():
        timed = "speed" in options.parts
        untimed = answer_steps(steps, device) if "answers" in options.parts else []
        untimed += gpu_speed.compiling_steps(device) if timed else []
        steps.run(*untimed, share=0.5 if timed else 1)
        if timed:
            gpu_speed.measure_speed(steps, device)
            print_speed(steps)

    write_report(options, steps, finished=True)
    print(f"{'Passed' if steps.passed() else 'FAILED'}. The report is {options.report}")
    raise SystemExit(0 if steps.passed() else 1)


if __name__ == "__main__":
    main()
