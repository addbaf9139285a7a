"""The registers and counters of one wave."""

import collections
import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from audit.models.instructions import EXEC, LANES, NAMED, NULL, VECTORS, WORD, ZERO, Word, bits_of

Tables = list[tuple[int, bytes]]  # the memory whose contents are known, by address


@functools.cache
def lanes_of(mask: int) -> Word:
    return np.int64(mask) >> LANES & 1


def mask_of(truths: Word) -> Word:
    return np.packbits(truths, bitorder="little").view(np.int64)[0] if truths.ndim else -np.int64(truths != 0)


@dataclass(frozen=True)
class Operand:
    place: int = -1
    count: int = 1
    constant: Word = None

    @staticmethod
    @functools.cache
    def of(text: str, wide: bool = False) -> "Operand":
        if found := re.fullmatch(r"([sv])\[?(\d+)(?::(\d+)\])?", text):
            first = int(found[2])
            return Operand(first + VECTORS * (found[1] == "v"), int(found[3] or first) - first + 1)
        if text in NAMED:
            return Operand(*NAMED[text])
        if re.fullmatch(r"-?\d+|0x[0-9a-f]+", text):
            return Operand(constant=np.int64(int(text, 0) & (-1 if wide else WORD)))
        return Operand(constant=bits_of(float(text)) if re.fullmatch(r"-?\d+\.\d+", text) else None)


@dataclass
class Counts:
    """What one wave issues. The first four are cycles."""

    vector: float = 0
    shared: float = 0  # of its compute unit's workgroup memory
    cached: float = 0  # of its compute unit's path to the caches
    alone: float = 0  # scalar work, and waits for loads
    conflicts: float = 0  # the part of `shared` that bank conflicts cost
    multiply_adds: float = 0
    scattered: float = 0  # bytes whose address depends on a tensor


class Wave:
    """The first wave of a workgroup."""

    def __init__(self, given: list[int], sizes: tuple[int, ...], lanes: int, tables: Tables) -> None:
        """`given` fills the first scalar registers, and `sizes` are the workgroup's."""
        self.registers: list[Word] = [ZERO] * VECTORS + [None] * 256
        self.tables = tables
        self.registers[: len(given)] = map(np.int64, given)
        self.registers[VECTORS] = LANES % sizes[0] | LANES // sizes[0] << 10
        self.mask, self.active = -1, LANES >= 0
        self.write(Operand(EXEC, 2), mask_of(min(lanes, math.prod(sizes)) > LANES))
        self.counts, self.clock = Counts(), 0.0
        self.pending: dict[str, collections.deque[float]] = collections.defaultdict(collections.deque)
        self.shared = np.full(1 << 14, -1)  # the words that are known
        self.passes: dict[int, tuple[int, int, int]] = {}
        self.reach: dict[tuple[int, bool], set[int]] = collections.defaultdict(set)  # by load or store
        self.touched: dict[tuple[int, bool], float] = collections.defaultdict(float)  # how many lines
        self.gaps: list[Word] = []  # between the integers that were compared
        self.seen: dict[bool, set[int]] = {False: set(), True: set()}

    def read(self, it: Operand) -> Word:
        if it.place < 0:
            return it.constant
        low = self.registers[it.place]
        if it.count == 1 or low is None:
            return low
        high = self.registers[it.place + 1]
        return None if high is None else low | high << 32

    def decide(self, it: Operand) -> Word:
        return ZERO if (value := self.read(it)) is None else value

    def write(self, it: Operand, value: Word, masked: bool = True) -> None:
        if it.place == NULL or it.place < 0:
            return
        for place in range(it.place, it.place + it.count):
            word = None if value is None else value >> 32 * (place - it.place) & WORD
            if word is not None and place >= VECTORS and masked and self.mask != -1:
                old = self.registers[place]
                word = np.where(self.active, word, 0 if old is None else old)
            self.registers[place] = word
        if it.place in (EXEC, EXEC + 1):
            self.mask = int(self.decide(Operand(EXEC, 2)))
            self.active = lanes_of(self.mask) != 0

    def wait(self, counter: str, left: int) -> None:
        while len(self.pending[counter]) > left:
            self.clock = max(self.clock, self.pending[counter].popleft())

    def state(self) -> "State":
        return (
            list(self.registers),
            len(self.gaps),
            {**vars(self.counts), "alone": self.clock},
            dict(self.touched),
        )

    def skip_rounds(self, rounds: list["State"]) -> None:
        """After ten rounds of a loop, skips rounds in fours, to just before a comparison turns."""
        registers, _, counts, touched = zip(*rounds[1::4], strict=True)
        gaps = [self.gaps[rounds[it - 1][1] : rounds[it][1]] for it in (1, 5, 9)]

        def slope(a: Word, b: Word, c: Word) -> Word:
            return None if a is None or b is None or c is None or a is c or np.any(c - b != b - a) else c - b

        if len(set(map(len, gaps))) > 1:
            return
        turns = [-it[2] / by for it in zip(*gaps, strict=True) if (by := slope(*it)) is not None]
        ahead = [it for each in turns for it in np.ravel(each) if 0 <= it < math.inf]
        times = math.ceil(min(ahead, default=0)) - 1
        if times <= 0:
            return
        for place, values in enumerate(zip(*registers, strict=True)):
            if (by := slope(*values)) is not None:
                self.registers[place] = values[2] + times * by & WORD
        for name, now in counts[2].items():
            setattr(self.counts, name, now + times * (now - counts[1][name]))
        self.clock = self.counts.alone
        for key, now in touched[2].items():
            self.touched[key] += times * (now - touched[1].get(key, 0))

    def load_arguments(self, to: Operand, address: Word) -> bool:
        first = int(address.flat[self.active.argmax()] if address.ndim else address)
        for start, data in self.tables:
            if 0 <= first - start < len(data):
                words: Word = np.frombuffer(data, np.uint32)
                for i in range(to.count):
                    found = words.take((address - start) // 4 + i, mode="clip").astype(np.int64)
                    self.write(Operand(to.place + i), found)
                return True
        return False


State = tuple[list[Word], int, dict[str, float], dict[tuple[int, bool], float]]
Action = Callable[[Wave], bool | None]  # true if later rounds of a loop cannot leave it out
