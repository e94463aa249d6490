"""Builds, tests, sanitizes, trains and benchmarks on the GPU, and writes one JSON report.

It uses the Python and torch that run it, needs no network and no data, and ends within ten minutes.
"""

import argparse
import json
import os
import platform
import shutil
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tools import gpu_speed
from tools.steps import ROOT, Step, Steps

TIME_LIMIT = 575
PARTS = ["answers", "speed"]

PYTHON = sys.executable
DOCTOR = [PYTHON, "-m", "ordinal_ext", "doctor"]
PYTEST = [PYTHON, "-m", "pytest", "-q", "-rsfE", "--tb=short", "-m", "gpu", "-p", "tools.gpu_tests"]
PYTEST += ["-p", "no:cacheprovider", "--continue-on-collection-errors"]
SANITIZER_OPTIONS = [
    "--kernel-name=kns=ordinal_ext",  # Watching torch's kernels too would take most of the time.
    "--launch-timeout=300",  # By default it gives up on a program that is slow to reach CUDA.
    "--report-api-errors=no",  # Libraries probe the driver, and we check our own calls.
    "--error-exitcode=1",
]


def find_machine(rehearse: bool) -> dict[str, Any]:
    if not find_spec("torch"):
        raise SystemExit(
            f"gpu-check needs a GPU and a CUDA torch, but {PYTHON} has no torch. "
            "Run it with one that has: path/to/python -m tools.gpu_check"
        )
    import torch  # Late, so that the time limit covers it.

    if not rehearse and not torch.cuda.is_available():
        raise SystemExit(f"gpu-check needs a GPU, but torch {torch.__version__} sees none")
    gpus = range(torch.cuda.device_count())
    archs = {(9, 0)} if rehearse else set(map(torch.cuda.get_device_capability, gpus))
    return {
        "gpu": None if rehearse else torch.cuda.get_device_name(),
        "archs": ";".join(f"{major}.{minor}" for major, minor in sorted(archs)),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }


def sanitizer_steps(sanitizer: str) -> list[Step]:
    return [
        Step(
            f"compute-sanitizer {tool}",
            [sanitizer, f"--tool={tool}", *SANITIZER_OPTIONS, *DOCTOR],
            # Inside the caching allocator's blocks, an overrun would go unseen.
            environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
            cannot_run="Device not supported",
        )
        for tool in ("memcheck", "racecheck", "synccheck")
    ]


def answer_steps(steps: Steps, device: str) -> list[Step]:
    workers = min((os.cpu_count() or 1) // 2, 8)
    side_by_side = ["-n", str(workers), "--max-worker-restart=30"] if find_spec("xdist") else []
    checks = [
        Step("doctor", DOCTOR),
        Step("tests", [*PYTEST, *side_by_side]),
        Step("training", [PYTHON, "-m", "tools.train_both", "--device", device], json_option=True),
    ]
    if device == "cuda" and (sanitizer := shutil.which("compute-sanitizer")):
        checks += sanitizer_steps(sanitizer)
    else:
        steps.skip("compute-sanitizer", "it is not on PATH" if device == "cuda" else "no GPU")
    return checks


def write_report(
    options: argparse.Namespace, machine: dict[str, Any], steps: Steps, *, finished: bool = False
) -> None:
    report = {
        "passed": finished and steps.passed(),
        "finished": finished,
        "rehearsal": options.rehearse,
        "parts": options.parts,
        **machine,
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
        if speed["not_installed"]:
            print(f"    without {' and '.join(speed['not_installed'])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=ROOT / "benchmarks/results/gpu_check.json")
    parser.add_argument("--time-limit", type=float, default=TIME_LIMIT, help="in seconds")
    parser.add_argument("--rehearse", action="store_true", help="run every step that needs no GPU")
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=PARTS, help="one alone has all the time"
    )
    options = parser.parse_args()
    started = time.monotonic()
    machine = find_machine(options.rehearse)
    device = "cpu" if options.rehearse else "cuda"

    environment = {
        "ORDINAL_EXT_CUDA": "on",
        "TORCH_CUDA_ARCH_LIST": machine["archs"],
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "2",  # the checks run side by side
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PATH": os.pathsep.join([str(Path(PYTHON).parent), os.environ["PATH"]]),  # for ninja
    }
    time_left = options.time_limit - (time.monotonic() - started)
    steps = Steps(environment, time_left, partial(write_report, options, machine))
    steps.run(Step("build", [PYTHON, "setup.py", "-q", "build_ext", "--inplace"]), share=0.6)
    if steps.passed():
        timed = "speed" in options.parts
        untimed = answer_steps(steps, device) if "answers" in options.parts else []
        untimed += gpu_speed.first_runs(device) if timed else []
        steps.run(*untimed, share=0.5 if timed else 1)
        if timed:
            gpu_speed.measure_speed(steps, device)
            print_speed(steps)

    write_report(options, machine, steps, finished=True)
    print(f"{'Passed' if steps.passed() else 'FAILED'}. The report is {options.report}")
    raise SystemExit(0 if steps.passed() else 1)


if __name__ == "__main__":
    main()
