"""What AMD's instructions compute, as far as addresses and branches need it, and what they cost."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

# A register holds an int64, one for each lane, or None if it depends on a tensor. Such a value counts as zero
# where it decides a branch. Instructions that are not listed below give None.
Word = Any
WORD, LANES, ZERO = 0xFFFFFFFF, np.arange(64), np.int64(0)
VCC, EXEC, SCC, NULL, VECTORS = 106, 126, 128, 130, 256
NAMED = {"vcc": (VCC, 2), "vcc_lo": (VCC, 1), "vcc_hi": (VCC + 1, 1), "m0": (124, 1), "src_scc": (SCC, 1)}
NAMED |= {"exec": (EXEC, 2), "exec_lo": (EXEC, 1), "exec_hi": (EXEC + 1, 1), "null": (NULL, 1)}
PUSHED = -(1 << 47) + 0x10000  # where the push constants seem to lie
# RDNA2's spellings.
RENAMED = {"dwordx16": "b512", "dwordx8": "b256", "dwordx4": "b128", "dwordx3": "b96", "dwordx2": "b64"}
RENAMED |= {
    "dword": "b32",
    "_ushort": "_u16",
    "_short": "_b16",
    "_ubyte": "_u8",
    "_sbyte": "_i8",
    "_byte": "_b8",
}
RENAMED |= {
    "ds_read": "ds_load_",
    "ds_write": "ds_store_",
    "_2st64": "_2addr_stride64",
    "_2_": "_2addr_",
    "__": "_",
}
RENAMED |= {"andn2": "and_not1", "andn1": "and_not0", "orn2": "or_not1", "flbit_i32_b32": "clz_i32_u32"}
RENAMED |= {"flbit_i32": "cls_i32", "ffbh_u32": "clz_i32_u32", "ffbh_i32": "cls_i32"}


def signed(x: Word, bits: int = 32) -> Word:
    return (x << 64 - bits) >> 64 - bits


def real(x: Word) -> Word:
    return np.asarray(x).astype(np.uint32).view(np.float32)


def bits_of(x: Word) -> Word:
    return np.asarray(x, np.float32).view(np.uint32).astype(np.int64)[()]


def leading_zeros(x: Word) -> Word:
    return np.where(x == 0, -1, 32 - np.frexp(x)[1]).astype(np.int64)[()]


def shifted_down(x: Word, by: Word) -> Word:
    return (x >> (by & 63)) & ~(np.int64(-2) << 63 - (by & 63))


FORMULAS: dict[str, Callable[..., Word]] = {
    r"mov_b(32|64)": lambda a: a,
    r"movk_i32": lambda a: signed(a, 16),
    r"not_b(32|64)": lambda a: ~a,
    r"and_b(32|64)": lambda a, b: a & b,
    r"or_b(32|64)": lambda a, b: a | b,
    r"xor_b(32|64)": lambda a, b: a ^ b,
    r"and_not1_b\d+": lambda a, b: a & ~b,
    r"and_not0_b\d+": lambda a, b: ~a & b,
    r"or_not1_b\d+": lambda a, b: a | ~b,
    r"nand_b\d+": lambda a, b: ~(a & b),
    r"nor_b\d+": lambda a, b: ~(a | b),
    r"xnor_b\d+": lambda a, b: ~(a ^ b),
    r"xor3_b32": lambda a, b, c: a ^ b ^ c,
    r"brev_b32": lambda a: np.int64(int(f"{a:032b}"[::-1], 2)),
    r"pack_ll_b32_b16": lambda a, b: a & 0xFFFF | b << 16,
    r"absdiff_i32": lambda a, b: abs(signed(a - b)),
    r"or3_b32": lambda a, b, c: a | b | c,
    r"and_or_b32": lambda a, b, c: a & b | c,
    r"xad_u32": lambda a, b, c: (a ^ b) + c,
    r"bfi_b32": lambda a, b, c: a & b | ~a & c,
    r"add(c|3|_nc|_co|_co_ci)?_[iu]32": lambda a, b, c=0: a + b + c,
    r"sub(b|_nc|_co|_co_ci)?_[iu]32": lambda a, b, c=0: a - b - c,
    r"subrev(_nc|_co|_co_ci)_u32": lambda a, b, c=0: b - a - c,
    r"addk_i32": lambda a, b: a + signed(b, 16),
    r"mulk_i32": lambda a, b: a * signed(b, 16),
    r"bitset0_b32": lambda a, b: a & ~(1 << b),
    r"bitset1_b32": lambda a, b: a | 1 << b,
    r"mul_i32|mul_lo_u32": lambda a, b: a * b,
    r"mul_hi_u32": lambda a, b: a * b >> 32,
    r"mul_hi_i32": lambda a, b: signed(a) * signed(b) >> 32,
    r"m(ul|ad)_u32_u24": lambda a, b, c=0: (a & 0xFFFFFF) * (b & 0xFFFFFF) + c,
    r"m(ul|ad)_i32_i24": lambda a, b, c=0: signed(a, 24) * signed(b, 24) + c,
    r"mad_u64_u32": lambda a, b, c: a * b + c,
    r"mad_i64_i32": lambda a, b, c: signed(a) * signed(b) + c,
    r"lshl_b32|lshl_add_u32": lambda a, b, c=0: (a << (b & 31)) + c,
    r"lshl_or_b32": lambda a, b, c: a << (b & 31) | c,
    r"add_lshl_u32": lambda a, b, c: a + b << (c & 31),
    **{rf"lshl{n}_add_u32": functools.partial(lambda n, a, b: (a << n) + b, n) for n in range(1, 5)},
    r"lshr_b32": lambda a, b: a >> (b & 31),
    r"ashr_i32": lambda a, b: signed(a) >> (b & 31),
    r"lshl_b64": lambda a, b: a << (b & 63),
    r"lshr_b64": shifted_down,
    r"ashr_i64": lambda a, b: a >> (b & 63),
    r"alignbit_b32": lambda a, b, c: (a << 32 | b) >> (c & 31),
    r"bfm_b\d+": lambda a, b: (1 << a) - 1 << b,
    r"bfe_u32": lambda a, b, c=None: a >> (b & 31) & (1 << (b >> 16 if c is None else c & 31)) - 1,
    r"bfe_i32": lambda a, b, c=None: signed(a >> (b & 31), b >> 16 if c is None else c & 31),
    r"min3?_u32": lambda *all: functools.reduce(np.minimum, all),
    r"max3?_u32": lambda *all: functools.reduce(np.maximum, all),
    r"min3?_i32": lambda *all: functools.reduce(np.minimum, map(signed, all)),
    r"max3?_i32": lambda *all: functools.reduce(np.maximum, map(signed, all)),
    r"minmax_i32": lambda a, b, c: np.maximum(np.minimum(signed(a), signed(b)), signed(c)),
    r"maxmin_i32": lambda a, b, c: np.minimum(np.maximum(signed(a), signed(b)), signed(c)),
    r"med3_i32": lambda *all: np.sort(np.broadcast_arrays(*map(signed, all)), 0)[1],
    r"abs_i32": lambda a: abs(signed(a)),
    r"clz_i32_u32": leading_zeros,
    r"cls_i32": lambda a: leading_zeros(signed(a) >> 31 ^ signed(a)),
    r"cselect_b\d+": lambda a, b, c: a if c else b,
    r"cndmask_b32": lambda a, b, c: np.where(c, b, a),
    r"mbcnt_lo_u32_b32": lambda a, b: np.minimum(LANES, 32) + b,
    r"mbcnt_hi_u32_b32": lambda a, b: np.maximum(LANES - 32, 0) + b,
    r"readfirstlane_b32": lambda a, active: a[active.argmax()] if a.ndim else a,
    r"readlane_b32": lambda a, b: a[b & 63] if a.ndim else a,
    r"writelane_b32": lambda old, a, b: np.where(b == LANES, a, old),
    r"cvt_f32_u32": bits_of,  # the floats serve integer division, and scaled coordinates
    r"cvt_f32_i32": lambda a: bits_of(signed(a)),
    r"cvt_[iu]32_f32": lambda a: real(a).astype(np.int64)[()],
    r"rcp(_iflag)?_f32": lambda a: bits_of(1 / real(a)),
    r"mul_f32": lambda a, b: bits_of(real(a) * real(b)),
    r"floor_f32": lambda a: bits_of(np.floor(real(a))),
}
TESTS = {"eq": np.equal, "ne": np.not_equal, "lg": np.not_equal, "neq": np.not_equal, "lt": np.less}
TESTS |= {"le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "nlt": np.greater_equal}
TESTS |= {"nle": np.greater, "ngt": np.less_equal, "nge": np.less, "nlg": np.equal, "o": lambda a, b: a == a}
SETS_SCC = r"s_(not|and|or|xor|nand|nor|xnor|lsh[lr]_|ashr|bfe|abs)"
# The cycles of 32 lanes, after Mesa's own estimate. All others take one.
SLOW = {r"v_.*f64": 16, r"v_(mul_lo_u32|mul_hi_.32|mad_.64)": 4, r"v_.*_[biu]64": 2}
SLOW[r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_"] = 2  # a quarter of the rate, partly beside other work
PAIRED = r"v_(fma|fmac|fmaak|fmamk|mul|add|sub|subrev|max|min)_f(16|32)$|v_(mov|cndmask)_b|v_dot2"


@functools.cache
def formula_for(name: str) -> Callable[..., Word] | None:
    return next((it for pattern, it in FORMULAS.items() if re.fullmatch(pattern, name)), None)


def bytes_of(opcode: str) -> int:
    return int(re.findall(r"_[biuf](\d+)", opcode + "_b32")[0]) // 8


@functools.cache
def plain_name(opcode: str) -> str:
    return functools.reduce(
        lambda name, it: name.replace(*it), RENAMED.items(), re.sub(r"_e(32|64)$", "", opcode)
    )


@functools.cache
def cost_of(opcode: str, lanes: int, pairs: bool) -> tuple[int, int]:
    """Cycles and multiply-adds."""
    if opcode[0] != "v":
        return 32 if opcode == "s_barrier" else int(not re.match("s_(delay|wait|clause|nop)", opcode)), 0
    if "wmma" in opcode:
        return 32, 16**3
    cycles = next((it for pattern, it in SLOW.items() if re.match(pattern, opcode)), 1)
    found = re.match(r"v_(dual_)?(fma|pk_fma|dot(\d))", opcode)
    products = 0 if not found else int(found[3] or 1 + ("pk_" in opcode))
    return cycles * (1 if pairs and re.match(PAIRED, opcode) else lanes // 32), products * lanes
