"""Times calls by turns, so that noise falls on all of them alike."""

import statistics
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial

Call = Callable[[], object]
Turn = Callable[[str, Callable[[], float]], float | None]

_SAMPLE_SECONDS = 0.02  # short calls are repeated until one sample takes this long
# A peer is timed no further if it takes so many seconds, and so many times the fastest peer's.
_COSTLY, _HOPELESS = 0.05, 1.5


def host_seconds(call: Call) -> float:
    """One sample of the seconds that a call takes, by the host's clock, as in a training loop.

    An untimed call comes first: while other contenders ran, a virtual machine may have handed this
    one's freed memory back to its host, and touching that again costs 20 times as much.
    """
    call()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SAMPLE_SECONDS:
        call()
        calls += 1
    return elapsed / calls


def time_by_turns(
    calls: Mapping[str, Call],
    rounds: int,
    clock: Callable[[Call], float],
    turn: Turn,
    peers: Collection[str] = (),
) -> dict[str, float]:
    """The median seconds of each warm call. One whose `turn` gives None is left out."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    hopeless: set[str] = set()
    for _ in range(rounds):
        for name in [name for name in samples if name not in hopeless]:
            seconds = turn(name, partial(clock, calls[name]))
            if seconds is None:
                del samples[name]
            else:
                samples[name].append(seconds)
        best = {name: min(samples[name]) for name in samples if name in peers}
        limit = max(_COSTLY, _HOPELESS * min(best.values(), default=0))
        hopeless = {name for name in best if best[name] > limit}
    return {name: statistics.median(times) for name, times in samples.items()}


def time_side_by_side(calls: Mapping[str, Call], rounds: int = 9) -> dict[str, float]:
    """The median seconds of each call on the CPU, for calls that are trusted to end."""
    return time_by_turns(calls, rounds, host_seconds, lambda _, sample: sample())
