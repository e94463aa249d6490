"""The stored results of one of the suite's runs."""

import json
import statistics
from typing import Any

from benchmarks.harness import OURS
from benchmarks.suite import RESULTS

# The widest instruction set of the machine that was measured, and then any that it was held to.
ISAS = {
    isa: title
    for isa, title in (("avx512", "AVX-512"), ("avx2", "AVX2"))
    if (RESULTS / isa).is_dir()
}


class Stored:
    """Its methods take a case, and a group too if the run has several."""

    def __init__(self, name: str, isa: str | None = None) -> None:
        results = json.loads((RESULTS / (isa or next(iter(ISAS))) / f"{name}.json").read_text())
        self.machine = results["machine"]
        self._cases = {(case["group"], case["case"]): case for case in results["cases"]}
        self.groups = list(dict.fromkeys(group for group, _ in self._cases))

    def cases(self, group: str | None = None) -> list[str]:
        return [case for own, case in self._cases if own == (group or self.groups[0])]

    def record(self, case: str, group: str | None = None) -> dict[str, Any]:
        return self._cases[group or self.groups[0], case]

    def ms(self, case: str, group: str | None = None, *, of: str = OURS) -> float:
        return self.record(case, group)["contenders"][of]["ms"]

    def ratio(self, case: str, group: str | None = None, *, against: str | None = None) -> float:
        """How many times as fast ours is; by default, against the fastest peer."""
        peer = against or self.record(case, group)["fastest_peer"]
        return self.ms(case, group, of=peer) / self.ms(case, group)

    def mean(self, group: str | None = None) -> float:
        return statistics.geometric_mean(self.ratio(case, group) for case in self.cases(group))


def on_each_isa(name: str) -> list[Stored]:
    return [Stored(name, isa) for isa in ISAS]


def slowest_pos_at_top(losses: Stored, size: str) -> float:
    """The least ratio among the settings of `pos_at_top_loss`."""
    return min(losses.ratio(size, group) for group in losses.groups if "pos_at_top" in group)


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1}f}×"
