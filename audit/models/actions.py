"""Each instruction as a function that changes a wave."""

import collections
import functools
import math
import re

import numpy as np

from audit.models.gpus import LINE, LOAD_CYCLES, SCALAR_LOAD_CYCLES, SHARED_LOAD_CYCLES
from audit.models.instructions import (
    EXEC,
    LANES,
    PUSHED,
    SCC,
    SETS_SCC,
    TESTS,
    VCC,
    WORD,
    bytes_of,
    formula_for,
    real,
    signed,
)
from audit.models.wave import Action, Operand, Wave, lanes_of, mask_of


@functools.cache
def arithmetic(opcode: str, texts: tuple[str, ...], lanes: int) -> Action:
    kind, name = opcode[0], opcode[2:].removeprefix("dual_")
    operands = [Operand.of(it, wide=kind == "s" and "64" in name) for it in texts]
    whole = Operand(EXEC, lanes // 32)
    if found := re.fullmatch(r"(cmp[xk]?|bitcmp[01])(?:_(\w+))?_([biuf])(\d+)", name):
        how, test, number, size = found.groups()
        to = Operand(SCC) if kind == "s" else whole if how == "cmpx" else operands[0]
        view = real if number + size == "f32" else functools.partial(signed, bits=int(size))
        view = view if number in "if" else (lambda x: x ^ -(1 << 63)) if size == "64" else (lambda x: x)
        pair = [Operand.of(it, wide=size == "64") for it in texts[-2:]]
        if how == "cmpk" and number == "i":
            pair[1] = Operand(constant=signed(pair[1].constant, 16) & WORD)

        def compare(wave: Wave) -> bool:
            a, b = (view(wave.decide(it)) for it in pair)
            truth = (
                (a >> b & 1) == int(how[-1]) if test is None else TESTS.get(test, lambda a, b: a != a)(a, b)
            )
            if number != "f":
                wave.gaps.append(a - b)
            wave.write(to, np.int64(truth) if kind == "s" else mask_of(truth) & wave.mask)
            return True

        return compare

    if name == "swap_b32":

        def swap(wave: Wave) -> bool:
            for to, value in zip(operands, [wave.read(it) for it in operands[::-1]], strict=True):
                wave.write(to, value)
            return True

        return swap

    to, carry, sources = operands[0], None, operands[1:]
    saves = re.search(r"_(save|wr)exec", name)
    if saves:
        name, sources = name.replace(saves[0], ""), [*sources, whole]
    if re.search(r"_co_|mad_.64", name):
        carry, *sources = sources
    if re.match(r"lsh[lr]rev|ashrrev", name):
        name, sources = name.replace("rev", ""), sources[::-1]
    if re.match(r"addk|mulk|bitset|writelane", name):
        sources = [to, *sources]
    if re.match(r"addc|subb|cselect", name):
        sources = [*sources, Operand(SCC)]
    if name == "readfirstlane_b32":
        sources = [*sources, Operand(EXEC, 2)]
    if name == "cndmask_b32" and len(sources) == 2:
        sources = [*sources, Operand(VCC)]
    formula = formula_for(name)
    if formula is None:
        return lambda wave: wave.write(to, None)
    reads_mask = re.search(r"_ci_|cndmask|readfirst", name)
    sets_scc, carries_scc = re.match(SETS_SCC, opcode), re.fullmatch(r"s_(addc?|subb?|lshl._add)_u32", opcode)
    keeps = name == "writelane_b32"

    def compute(wave: Wave) -> bool:
        values = [(wave.decide if keeps or saves else wave.read)(it) for it in sources]
        if reads_mask and values[-1] is not None:
            values[-1] = lanes_of(int(values[-1]))
        result = None if any(it is None for it in values) else formula(*values)
        wave.write(to, values[-1] if saves and saves[1] == "save" else result, masked=not keeps)
        if saves:
            wave.write(whole, result)
        if carry:
            wave.write(carry, None if result is None else mask_of(result >> 32 != 0) & wave.mask)
        if sets_scc:
            wave.registers[SCC] = np.int64(wave.decide(whole if saves else to) != 0)
        elif carries_scc:
            wave.registers[SCC] = None if result is None else np.int64(result >> 32 != 0)
        return result is not None

    return compute


def shared_access(opcode: str, texts: list[str], options: dict[str, int], place: int) -> Action:
    """Each cycle serves 128 bytes of lanes, and one word from each of 32 banks."""
    loads, size = "load" in opcode, bytes_of(opcode)
    if not (loads or "store" in opcode):  # shuffles and atomics
        result = Operand.of(texts[0]) if re.search("permute|swizzle|rtn", opcode) else Operand()

        def shuffle(wave: Wave) -> None:
            wave.write(result, None)
            wave.counts.shared += math.ceil(wave.active.sum() / 32)
            wave.pending["lgkm"].append(wave.clock + SHARED_LOAD_CYCLES)

        return shuffle
    operands, words = [Operand.of(it) for it in texts], max(size // 4, 1)
    base, data = operands.pop(loads), [it.place + i for it in operands for i in range(it.count)]
    step = size * (64 if "stride64" in opcode else 1)
    starts = (
        [options.get(f"offset{i}", 0) * step for i in (0, 1)]
        if "2addr" in opcode
        else [options.get("offset", 0)]
    )
    together = 32 >> (words - 1).bit_length()

    def access(wave: Wave) -> bool:
        visits, cycles, least = wave.passes.get(place, (0, 0, 0))
        known = size >= 4 and (visits < 2 or wave.passes.get(~place))
        if known or visits < 2:
            address = wave.read(base)
            address = np.broadcast_to(LANES * size if address is None else address, 64)
            slots = np.array([(address + it >> 2) + i & (1 << 14) - 1 for it in starts for i in range(words)])
        if visits < 2:
            cycles = least = 0
            for part in np.split(slots, len(starts)):
                for first in range(0, 64, together):
                    if wanted := set(
                        part[:, first : first + together][:, wave.active[first : first + together]].flat
                    ):
                        cycles += max(collections.Counter(it % 32 for it in wanted).values())
                        least += 1
            wave.passes[place] = visits + 1, cycles, least
        for i, register in enumerate(data):
            if loads:
                value = wave.shared[slots[i]] if known else None
                value = value if value is not None and value[wave.active].min(initial=0) >= 0 else None
                wave.write(Operand(register), value)
            elif known:
                value = wave.registers[register]
                wave.shared[slots[i][wave.active]] = np.broadcast_to(-1 if value is None else value, 64)[
                    wave.active
                ]
            if known and value is not None and value.any():  # a table of places, to be followed from now on
                wave.passes[~place] = (1, 1, 1)
        wave.counts.shared += cycles
        wave.counts.conflicts += cycles - least
        wave.pending["lgkm"].append(wave.clock + SHARED_LOAD_CYCLES)
        return ~place in wave.passes

    return access


def memory_access(opcode: str, texts: list[str], options: dict[str, int], place: int) -> Action:
    """A cycle for each 16 lanes or each line, and one more for each line that is new to the wave."""
    operands, size = [Operand.of(it) for it in texts], bytes_of(opcode)
    loads, scalar = "load" in opcode, opcode[0] == "s" and "scratch" not in opcode
    returns = loads or (len(operands) == 4 and "global_atomic" in opcode)
    to = operands[0]
    if opcode.startswith("global"):
        terms = [it for it in (operands[returns], operands[-1]) if it.place >= 0]
    else:  # a descriptor's first word stands for its buffer
        terms = [it for it in operands[1:] if it.place >= 0 or it.constant is not None]
    offset, at_once = options.get("offset", 0), 4 if "atomic" in opcode else 16

    def access(wave: Wave) -> bool:
        parts = [wave.registers[it.place] << 32 if it.count == 4 else wave.read(it) for it in terms]
        address = None
        if "scratch" not in opcode and all(it is not None for it in parts):
            address = offset + sum(
                signed(part) if it.count == 1 else part for it, part in zip(terms, parts, strict=True)
            )
        if returns:
            wave.pending["lgkm" if scalar else "vm"].append(
                wave.clock + (SCALAR_LOAD_CYCLES if scalar else LOAD_CYCLES)
            )
            if address is not None and size >= 4 and wave.load_arguments(to, address):
                return True
            wave.write(to, None)
        if scalar:
            if address is not None and 0 <= address - PUSHED + 0x10000 < 0x10000:  # a descriptor
                wave.write(to, address - PUSHED + 0x10001)
            return True
        lanes = (wave.mask % 2**64).bit_count()
        if address is None:
            wave.counts.scattered += lanes * size
            wave.counts.cached += max(lanes / at_once, 2 * lanes * size / LINE)
        elif lanes:
            lines = set((np.broadcast_to(address, 64)[wave.active] // LINE).tolist())
            fresh = lines - wave.seen[loads]
            wave.seen[loads] |= fresh
            wave.reach[place, loads] |= {min(lines), max(lines)}
            wave.touched[place, loads] += len(fresh)
            wave.counts.cached += max(lanes / at_once, len(lines)) + len(fresh)
        return True

    return access
