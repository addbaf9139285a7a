"""Follows a launch's waves through its kernel's machine code."""

import collections
import functools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from audit.models.actions import arithmetic, memory_access, shared_access
from audit.models.gpus import Gpu
from audit.models.instructions import EXEC, PUSHED, SCC, VCC, WORD, Word, cost_of, plain_name
from audit.models.wave import Action, Operand, State, Tables, Wave

PUSH_SHIFT = 256  # as in audit/layer.cpp
Key = tuple[object, ...]


class Block:
    """Instructions that run one after another. Each action comes with the cycles since the one before."""

    def __init__(self, lines: list[tuple[int, str]], lanes: int, pairs: bool) -> None:
        self.actions: list[tuple[int, Action]] = []
        self.cycles = self.vector = self.multiply_adds = 0
        self.last = (lines[-1][1].split() if lines else []) + ["", ""]
        for place, line in lines:
            halves = [it.partition(" ")[::2] for it in line.split(" :: ")]
            costs = [cost_of(plain_name(it), lanes, pairs) for it, _ in halves]
            self.cycles += costs[0][0]
            self.vector += costs[0][0] * (line[0] == "v")
            self.multiply_adds += sum(it for _, it in costs)
            if len(halves) == 2 and halves[0][1].split(",")[0] in halves[1][1].split(", ")[1:]:
                halves.reverse()  # both read before either writes
            for opcode, rest in halves:
                for action in self.actions_of(plain_name(opcode), rest, place, lanes):
                    self.actions.append((self.cycles, action))
                    self.cycles = 0

    @staticmethod
    def actions_of(opcode: str, rest: str, place: int, lanes: int) -> list[Action]:
        if opcode.startswith("s_wait"):
            counters = re.findall(r"(vm|lgkm)cnt\((\d+)\)", rest)
            return [functools.partial(Wave.wait, counter=it, left=int(left)) for it, left in counters]
        texts = [it.split()[0] for it in rest.split(", ") if it]
        if opcode.startswith("ds_") or re.search(r"_(load|store|atomic)_", opcode):
            options = {name: int(value, 0) for name, value in re.findall(r"(offset\d?):(-?\w+)", rest)}
            return [(shared_access if opcode[0] == "d" else memory_access)(opcode, texts, options, place)]
        return [arithmetic(opcode, tuple(texts), lanes)] if len(texts) > 1 else []


@dataclass(eq=False)
class Kernel:
    name: str
    gpu: Gpu
    path: Path
    statistics: dict[str, float]
    lanes: int
    sizes: tuple[int, ...]
    has_descriptors: bool
    reads_grid: bool

    @functools.cached_property
    def code(self) -> tuple[Callable[[int], Block], dict[str, int]]:
        parts: list[list[tuple[int, str]]] = [[]]
        labels = {}
        for place, line in enumerate(self.path.read_text().splitlines()):
            line = line.partition(";")[0].strip()
            if line.startswith("(then repeated"):
                parts[-1] += parts[-1][-1:] * int(line.split()[2])
            elif line.endswith(":"):
                labels[line[:-1]] = len(parts)
                parts.append([])
            elif line.startswith(("s_", "v_", "ds_", "global_", "buffer_", "scratch_")):
                parts[-1].append((place, line))
                parts += [[]] * line.startswith(("s_branch", "s_cbranch", "s_endpgm"))
        return functools.cache(lambda at: Block(parts[at], self.lanes, self.gpu.pairs)), labels

    def follow(self, wave: Wave) -> Wave:
        """After four visits a block keeps its timing, and runs only what addresses and branches need."""
        block_at, labels = self.code
        tested = {"scc": Operand(SCC), "vcc": Operand(VCC, self.lanes // 32), "exe": Operand(EXEC, 2)}
        at, counts = 0, wave.counts
        visits: dict[int, int] = collections.Counter()
        needed: dict[int, dict[int, Action]] = collections.defaultdict(dict)
        costs: dict[int, tuple[float, float, float]] = {}
        loops: dict[int, list[State]] = {}
        for _ in range(100_000):
            block = block_at(at)
            visits[at] += 1
            clock, shared, conflicts = wave.clock, counts.shared, counts.conflicts
            if visits[at] <= 4:
                for number, (cycles, action) in enumerate(block.actions):
                    wave.clock += cycles
                    if action(wave) and visits[at] > 2:
                        needed[at][number] = action
                needed[at] = dict(sorted(needed[at].items()))
                costs[at] = (
                    wave.clock + block.cycles - clock,
                    counts.shared - shared,
                    counts.conflicts - conflicts,
                )
            else:
                for action in needed[at].values():
                    action(wave)
            wave.clock, counts.shared, counts.conflicts = map(
                operator.add, (clock, shared, conflicts), costs[at]
            )
            counts.vector += block.vector
            counts.multiply_adds += block.multiply_adds
            last, target = block.last[:2]
            if last == "s_endpgm":
                counts.alone = wave.clock - counts.vector
                return wave
            taken = last == "s_branch"
            if test := last.partition("s_cbranch_")[2]:
                taken = bool(wave.decide(tested[test[:3]])) == test.endswith(("1", "nz"))
            if taken and labels[target] <= at:
                loops = {end: it for end, it in loops.items() if end >= at}  # inner ones start again
                loops.setdefault(at, []).append(wave.state())
                if len(loops[at]) == 10:
                    wave.skip_rounds(loops.pop(at))
            at = labels[target] if taken else at + 1
        raise RuntimeError(f"{self.name} does not end on tensors of zeros")


@dataclass
class Launch:
    kernel: Kernel
    grid: list[int]
    pushed: bytes
    tables: Tables

    def key(self) -> Key:
        """Leaves out the addresses."""
        words: Word = np.frombuffer(self.pushed, np.uint32).copy()
        for high in np.flatnonzero(words >> 8 == 0xFFFF80):
            words[high - 1 : high + 1] = 0
        return self.kernel, *self.grid, words.tobytes()

    def follow(self, group: int) -> Wave:
        """The first wave of a workgroup, at its end."""
        kernel, (x, y, _) = self.kernel, self.grid
        places = [group % x, group // x % y, group // x // y]
        given = [0] * (kernel.gpu.first_argument + kernel.has_descriptors) + [PUSHED & WORD]
        given += [*(self.grid if kernel.reads_grid else []), *places]
        tables = [(PUSHED + PUSH_SHIFT, self.pushed), *self.tables]
        return kernel.follow(Wave(given, kernel.sizes, kernel.lanes, tables))
