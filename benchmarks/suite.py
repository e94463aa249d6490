"""Runs every speed benchmark that the docs show, and stores the results by instruction set.

It needs a quiet machine. `python -m benchmarks.pages` then brings the docs up to date.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import ordinal_ext as ox
from benchmarks.bag_shapes import CONVOLUTIONS, OTHERS

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"

# For us, and for each library that the peers use.
CAP_TO_AVX2 = {
    "ORDINAL_EXT_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Run:
    command: str  # a module of benchmarks/, and its options
    also_capped: bool = True
    needs: str | None = None  # a package beyond `[train]`


_BAGS, _OTHERS = "bag_max_conv --rounds 3 --gradients", " ".join(CONVOLUTIONS | OTHERS)
RUNS = {
    "bags": Run("bag_max_conv --rounds 5 --gradients both"),
    "bags_weight": Run(f"{_BAGS} weight --no-compile", also_capped=False),
    "bags_bfloat16": Run(f"{_BAGS} both --dtype bfloat16 --no-compile"),
    "bags_others": Run(f"{_BAGS} both --no-compile --shapes {_OTHERS}"),
    "uses": Run("bag_uses --rounds 3", also_capped=False),
    "search": Run("search --rounds 3"),
    "losses": Run("losses --rounds 7"),
    "hinge": Run("adjacent_rank_hinge --rounds 7"),
    "forward": Run("screening --rounds 5"),
    "top_k": Run("screening --rounds 3 --k 4 16 64 --inputs image slide points one-bag"),
    "forward_real": Run("screening --inputs real-stage-3 real-stage-4", needs="timm"),
    "threads": Run("thread_scaling --rounds 7", also_capped=False),
    "solver": Run("top_push", also_capped=False),
}


def succeeds(run: Run, path: Path, capped: bool) -> bool:
    """A run that fails leaves the stored results as they were."""
    module, *options = run.command.split()
    draft = path.with_suffix(".partial")
    # The compiled peers must not reuse what was built for another instruction set.
    cache = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", ROOT / "build" / "inductor"))
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(cache / path.parent.name)}
    command = [sys.executable, "-m", f"benchmarks.{module}", *options, "--json", str(draft)]
    try:
        subprocess.run(
            command, cwd=ROOT, env=environment | (CAP_TO_AVX2 if capped else {}), check=True
        )
        draft.replace(path)
    except subprocess.CalledProcessError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True


def main() -> None:
    best = ox.build_info()["isa"]
    isas = [best, "avx2"] if best == "avx512" else [best]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--isas", nargs="+", choices=isas, default=isas)
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder to write")
    options = parser.parse_args()

    outcomes = {}
    for name, isa in ((name, isa) for name in options.only for isa in options.isas):
        run, capped, started = RUNS[name], isa != best, time.monotonic()
        if capped and not run.also_capped:
            continue
        print(f"\n==== {name}, {isa}", flush=True)
        if run.needs and not find_spec(run.needs):
            outcomes[name, isa] = f"skipped, since it needs {run.needs}"
        elif succeeds(run, options.results.resolve() / isa / f"{name}.json", capped):
            outcomes[name, isa] = f"{time.monotonic() - started:.0f} s"
        else:
            outcomes[name, isa] = "FAILED"

    print()
    for (name, isa), outcome in outcomes.items():
        print(f"{name}, {isa}: {outcome}")
    raise SystemExit(int("FAILED" in outcomes.values()))


if __name__ == "__main__":
    main()
