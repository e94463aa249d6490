"""One problem with its contenders, and how they are checked and compared."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import gpu
from benchmarks.harness.limits import Work, limit
from benchmarks.harness.memory import peak_megabytes
from benchmarks.harness.supervisor import Record, Turns
from benchmarks.harness.timing import Call, host_seconds, time_by_turns

OURS = "ordinal_ext"


@dataclass(frozen=True)
class Case:
    contenders: Mapping[str, Call]  # `OURS`, and its peers
    check: Callable[[str, Any], None] | None = None  # raises if a contender's result is wrong
    yardsticks: Mapping[str, Call] = field(default_factory=dict)  # timed too, but do another job
    work: Work | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)  # kept with the results


def check_close(actual: Tensor, expected: Tensor, tolerance: float) -> None:
    """In norm, since a near-tie may go either way and move a few elements of a gradient."""
    error = (actual.double() - expected.double()).norm() / expected.double().norm().clamp_min(1e-30)
    if not error <= tolerance:
        raise ValueError(f"the result is wrong, by a relative error of {error:.3g}")


def measure(case: Case, turns: Turns, options: argparse.Namespace) -> Record:
    device = torch.device(options.device)
    calls = {**case.contenders, **case.yardsticks}
    for name, call in calls.items():
        turns.take(name, partial(_check, case, name, call))

    clock = partial(gpu.seconds, eager=True) if device.type == "cuda" else host_seconds
    record = _compare(case, calls, clock, turns.take, options.rounds)
    if OURS in turns.unavailable:
        return {"failed": turns.unavailable[OURS]}
    for name in filter(None, (OURS, record["fastest_peer"])):
        peak = turns.take(name, partial(peak_megabytes, calls[name], device))
        record["contenders"][name]["peak_mb"] = peak and round(peak, 1)
    if device.type == "cuda":
        record["graph"] = _replay(case, {n: calls[n] for n in record["contenders"]}, turns, options)
    elif case.work:
        record["limit"] = limit(case.work, record["contenders"][OURS]["ms"] / 1e3)
    if failure := turns.unavailable.get(_as_graph(OURS)):
        record["failed"] = failure
    return {**record, "unavailable": turns.unavailable, **case.notes}


def _check(case: Case, name: str, call: Call) -> None:
    result = call()
    if case.check and name in case.contenders:
        case.check(name, result)


def _compare(
    case: Case, calls: Mapping[str, Call], clock: Callable[[Call], float], turn: Any, rounds: int
) -> Record:
    peers = case.contenders.keys() - {OURS}
    seconds = time_by_turns(calls, rounds, clock, turn, peers)
    ours = seconds.get(OURS)
    rows = {
        name: {"ms": round(time * 1e3, 5), "ratio": ours and round(time / ours, 3)}
        for name, time in sorted(seconds.items(), key=lambda item: item[1])
    }
    fastest = next((name for name in rows if name in peers), None)
    return {
        "ratio": fastest and rows[fastest]["ratio"],
        "fastest_peer": fastest,
        "contenders": rows,
    }


def _as_graph(name: str) -> str:
    return f"{name}, as a graph"


def _replay(
    case: Case, calls: Mapping[str, Call], turns: Turns, options: argparse.Namespace
) -> Record:
    """The comparison again, without the host's time."""

    def turn(name: str, action: Callable[[], Any]) -> Any:
        return turns.take(_as_graph(name), action)

    pool = torch.cuda.graph_pool_handle()
    replays = {name: turn(name, partial(gpu.captured, call, pool)) for name, call in calls.items()}
    record = _compare(case, replays, partial(gpu.seconds, eager=False), turn, options.rounds)
    if case.work and OURS in record["contenders"]:
        ceilings = gpu.ceilings(getattr(torch, options.dtype))
        seconds = record["contenders"][OURS]["ms"] / 1e3
        record["ceilings"] = ceilings
        record["share_of_peak"] = {
            "arithmetic": round(case.work.flops / seconds / ceilings["flops"], 3),
            "bandwidth": round(case.work.bytes / seconds / ceilings["bytes"], 3),
        }
    return record
