"""The numbers that are read off a trace."""

import array
import functools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from audit import intel_loops, loops
from audit.ledger import Kernel, Trace

ON = Path(__file__).with_name("on")
FULL_DEVICE = 128  # workgroups


class Uncountable(Exception):
    """The machine code does not show the number."""


@functools.cache
def _code(kernel: Kernel) -> loops.Loop:
    return loops.parse(kernel.machine_code.read_text())


@dataclass(frozen=True)
class Round:
    """One round of a loop, with the loops inside it."""

    on_matrix_units: bool
    useful: int
    other: int
    load_bytes: list[int]
    is_exact: bool

    @classmethod
    def of(cls, loop: loops.Loop) -> "Round":
        counts, load_bytes = loop.whole()
        useful = counts["matrix"] or counts["multiply-add"]
        other = counts["matrix"] + counts["multiply-add"] + counts["other vector"] - useful
        return cls(counts["matrix"] > 0, useful, other, load_bytes, not loop.uncounted_loads())


def _product_rounds(loop: loops.Loop) -> list[Round]:
    """Of the innermost loops that both load and multiply. A kernel with none is one round."""
    if inside := [found for inner in loop.inner for found in _product_rounds(inner)]:
        return inside
    own = Round.of(loop)
    return [own] if own.useful and own.load_bytes else []


def main_round(trace: Trace) -> Round:
    """The round that multiplies most. Of equals it is the leanest, as the others serve the edges."""
    rounds = [found for kernel in trace.kernels() for found in _product_rounds(_code(kernel))]
    if not rounds:
        raise Uncountable("no multiply-adds")
    return max(rounds, key=lambda it: (it.on_matrix_units, it.useful, -it.other))


def overhead(trace: Trace) -> float:
    main = main_round(trace)
    if not main.is_exact:
        raise Uncountable(f"over {main.other / main.useful:.2f}: rolled loads")
    return main.other / main.useful


def narrowest_load(trace: Trace) -> int:
    return min(main_round(trace).load_bytes)


def uses_matrix_units(trace: Trace) -> bool:
    """Whether every kernel that multiplies tiles does, as a backward pass has several."""
    on_units, on_vectors = False, False
    for code in (_code(it) for it in trace.kernels() if not _is_a_guard(it)):
        if any(loop.counts["matrix"] for loop in code.with_inner()):
            on_units = True
        else:
            on_vectors |= any(map(_multiplies_tiles, code.inner))
    return on_units and not on_vectors


def _is_a_guard(kernel: Kernel) -> bool:
    """Such a kernel ends at once, unless bfloat16 has numbers that float16 cannot hold."""
    return kernel.spirv is not None and any(it in kernel.spirv.name for it in ("marked_sums", "unfit_heads"))


def _multiplies_tiles(loop: loops.Loop) -> bool:
    """Sums of parts and passes over elements multiply little, or not through workgroup memory."""
    counts, _ = loop.whole()
    return counts["load"] > 0 and counts["workgroup memory"] > 0 and counts["multiply-add"] >= 32


def _threads(kernel: Kernel) -> int:
    execution_mode, local_size = 6 << 16 | 16, 17  # the opcode, with its length in words
    words, place = array.array("I", _spirv(kernel).read_bytes()), 5
    while (words[place], words[place + 2]) != (execution_mode, local_size):
        place += words[place] >> 16
    return words[place + 3] * words[place + 4] * words[place + 5]


def _spirv(kernel: Kernel) -> Path:
    if kernel.spirv is None:
        raise Uncountable("no SPIR-V was dumped")
    return kernel.spirv


def input_reads(trace: Trace) -> float:
    """How often the input is loaded. A loop whose length the code does not show is one pass over it."""
    reads = 0.0
    for kernel, groups in trace.launches:
        share = groups / sum(each for other, each in trace.launches if other == kernel)
        reads += share * _code(kernel).uncounted_loads()
        reads += _counted_bytes(_code(kernel)) * _threads(kernel) * groups / trace.input_bytes
    return round(reads, 1)


def _counted_bytes(loop: loops.Loop) -> int:
    inner = sum(it.rounds * _counted_bytes(it) for it in loop.inner if it.on_the_way and it.rounds)
    return sum(loop.load_bytes) + inner


def kernels_in_scratch(trace: Trace) -> int:
    return sum(bool(it.statistic("spills") or it.statistic("scratch")) for it in trace.kernels())


def _intel_loops(trace: Trace) -> list[intel_loops.Loop]:
    """Those that load from tensors."""
    every = (loop for it in trace.kernels() for loop in intel_loops.parse(it.machine_code.read_text()))
    found = [loop for loop in every if loop.loads]
    if not found:
        raise Uncountable("no loops")
    return found


def scratch_in_loops(trace: Trace) -> int:
    return max(it.scratch for it in _intel_loops(trace))


def matrix_instructions(trace: Trace) -> int:
    return max(it.matrix for it in _intel_loops(trace))


def runs_of_spilling_kernels(trace: Trace) -> int:
    spilling = [it for it in trace.kernels() if it.statistic("scratch")]
    if not spilling:
        raise Uncountable("no kernel spills")
    return max(sum(launched == it for launched, _ in trace.launches) for it in spilling)


def shuffle_width(trace: Trace) -> int:
    """Below this distance a team's threads swap by shuffles."""
    text = "".join(_spirv(it).with_suffix(".glsl").read_text() for it in trace.kernels())
    test = r"= (\d+);\s+bool (\w+) = \w+ < \w+;\s+if \(\2\) \{[^}]*swap_with_neighbour"
    return min((int(width) for width, _ in re.findall(test, text)), default=1)


def launches(trace: Trace) -> int:
    return len(trace.launches)


def small_launches(trace: Trace) -> int:
    return sum(groups < FULL_DEVICE for _, groups in trace.launches)


def most_workgroups(trace: Trace) -> int:
    return max(groups for _, groups in trace.launches)


def workspace(trace: Trace) -> float:
    return trace.extra_bytes / trace.input_bytes


@functools.cache
def _has_optnone(kernel: Kernel) -> bool:
    translate = [ON, "--tool", "spirv-cross", "--msl", "--msl-version", "30100", _spirv(kernel)]
    return "optnone" in subprocess.check_output(list(map(str, translate)), text=True)


def kernels_with_optnone(trace: Trace) -> int:
    return sum(map(_has_optnone, trace.kernels()))
