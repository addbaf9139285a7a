"""The loops of a kernel in Intel's machine code. A loop's counts include those of the loops inside it."""

import re
from dataclasses import dataclass

# Before Arc, scratch memory is reached by messages to the stateless surface, 253.
_SCRATCH = re.compile(r"\.ss\[|bti\(253\)")
# Their reads of single bytes and halves have no name in the listing.
_TENSOR_LOAD = re.compile(r"load\.ugm\S*\.a64|a64_\w*read|send\.hdc1 .*rd:[1-9]; \?")


@dataclass(frozen=True)
class Loop:
    instructions: int
    loads: int
    matrix: int
    scratch: int


def parse(text: str) -> list[Loop]:
    lines = text.splitlines()
    labels = {line[:-1]: place for place, line in enumerate(lines) if re.fullmatch(r"L\d+:", line)}
    jumps_back = {place: re.search(r"\bwhile \(\d+\)\s+(L\d+)", line) for place, line in enumerate(lines)}
    bodies = [lines[labels[jump[1]] : place] for place, jump in jumps_back.items() if jump]
    patterns = (_TENSOR_LOAD, re.compile("dpas"), _SCRATCH)
    return [Loop(len(body), *(sum(map(bool, map(it.search, body))) for it in patterns)) for body in bodies]


def describe(text: str) -> str:
    return "; ".join(
        f"loop of {it.instructions}, {it.loads} loads, {it.matrix} matrix, {it.scratch} scratch"
        for it in parse(text)
    )
