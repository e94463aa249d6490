"""Reads the machine code that cuobjdump prints, and finds its loops."""

import re
from dataclasses import dataclass

_LINE = re.compile(r"/\*([0-9a-f]{4,})\*/ +(?:@!?\w+ )?([A-Z][\w.]*)([^;]*);")


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    target: int | None  # of a branch

    @property
    def is_product(self) -> bool:
        return self.name.startswith("HMMA.")


def parse(code: str) -> list[Instruction]:
    return [
        Instruction(
            int(address, 16),
            name,
            int(operands.split()[-1], 16) if name.startswith("BRA") else None,
        )
        for address, name, operands in _LINE.findall(code)
    ]


def _loop_of(back_edge: Instruction, code: list[Instruction]) -> list[Instruction]:
    """All that lies between a backward branch and its target, whether or not a pass takes it.

    The compiler may move part of a loop further down. Whatever branches back in is counted too.
    """
    first, last = back_edge.target or 0, back_edge.address
    for later in code:
        if later.address > last and later.target is not None and first < later.target <= last:
            last = later.address
    return [each for each in code if first <= each.address <= last]


def main_loop(code: list[Instruction]) -> list[Instruction]:
    """The shortest loop with copies from global memory, a barrier and tensor-core products."""
    back_edges = [each for each in code if each.target is not None and each.target < each.address]
    loops = (_loop_of(edge, code) for edge in back_edges)
    whole = (
        loop
        for loop in loops
        if {"LDGSTS", "BAR", "HMMA"} <= {each.name.partition(".")[0] for each in loop}
    )
    return min(whole, key=len, default=[])
