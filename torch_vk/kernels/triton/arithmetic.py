"""A formula for each of Triton's elementwise operations. Its signless integers are kept as signed."""

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_vk._C import kernels as k
from torch_vk.kernels.triton.blocks import Block, Strides, Uniform, Value, compute_type
from torch_vk.kernels.triton.program import Operation, Type
from torch_vk.kernels.triton.workgroup import words_of

Formula = Callable[..., Value]
_TOWARD_ZERO, _PROPAGATES_NAN = 0, 0xFFFF


def constant(text: str, dtype: torch.dtype) -> Any:
    if text.startswith("0x"):  # MLIR's form for floats that are not finite
        return torch.frombuffer(
            bytearray.fromhex(text[2:].zfill(2 * dtype.itemsize))[::-1], dtype=dtype
        ).item()
    return (
        int(text == "true") if dtype == torch.bool else float(text) if dtype.is_floating_point else int(text)
    )


def unsigned(x: Value, dtype: torch.dtype) -> Value:
    if dtype.itemsize < 4:
        return k.convert(x, torch.int32) & (1 << 8 * dtype.itemsize) - 1
    return k.convert(x, torch.uint32 if dtype.itemsize == 4 else torch.uint64)


def reinterpreted(x: Value, source: torch.dtype, target: torch.dtype) -> Value:
    return k.Pack.of_words(target, words_of(x, source))[0]


def _ignoring_nan(choose: Formula) -> Formula:
    return lambda a, b: k.select(k.isnan(a), b, k.select(k.isnan(b), a, choose(a, b)))


def _round_half_away(x: Value) -> Value:
    whole = k.trunc(x)
    return k.select(k.abs(x - whole) >= 0.5, whole + k.call("copysign", [1, x]), whole)


def _high_product(a: Value, b: Value) -> Value:
    if a.dtype == torch.uint32:
        return k.convert(a, torch.uint64) * k.convert(b, torch.uint64) >> 32
    (a_low, a_high), (b_low, b_high) = ((it << 32 >> 32, it >> 32) for it in (a, b))
    first = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (first >> 32) + (a_low * b_high + (first << 32 >> 32) >> 32)


def _count_ones(x: Value) -> Value:
    bits = 8 * x.dtype.itemsize
    for width in (1, 2, 4, 8, 16, 32)[: bits.bit_length() - 1]:
        mask = k.convert(sum(1 << it for it in range(bits) if it // width % 2 == 0), x.dtype)
        x = (x & mask) + (x >> width & mask)
    return x


def _leading_zeros(x: Value) -> Value:
    bits = 8 * x.dtype.itemsize
    return _count_ones(
        ~functools.reduce(lambda so_far, it: so_far | so_far >> (1 << it), range(bits.bit_length() - 1), x)
    )


def _as_unsigned(formula: Formula) -> Formula:
    return lambda x: formula(unsigned(x, x.dtype))


def _calling(name: str) -> Formula:
    return lambda *arguments: k.call(name, list(arguments))


_ELEMENTARY = (
    "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
# By their names in libdevice, and in MLIR's math dialect.
_FUNCTIONS: dict[str, Formula] = {
    **{it: functools.partial(k.elementary, it) for it in _ELEMENTARY.split()},
    **{it: _calling(it) for it in "erf erfc erfinv lgamma atan2 hypot copysign fma".split()},
    **{it: getattr(k, it) for it in "abs floor ceil trunc isnan isinf signbit pow ldexp".split()},
    **dict.fromkeys(("fabs", "absf", "absi", "llabs"), k.abs),
    **dict.fromkeys(("rint", "nearbyint", "llrint", "roundeven"), k.round),
    **dict.fromkeys(("round", "llround"), _round_half_away),
    **dict.fromkeys(("finite", "isfinite"), k.isfinite),
    **dict.fromkeys(("div", "fdiv", "ddiv", "fdivide"), operator.truediv),
    **dict.fromkeys(("rcp", "frcp", "drcp"), lambda x: 1 / x),
    **dict.fromkeys(("fsqrt", "dsqrt"), functools.partial(k.elementary, "sqrt")),
    **dict.fromkeys(("rsqrt", "frsqrt"), lambda x: 1 / k.elementary("sqrt", x)),
    **dict.fromkeys(("popc", "popcll"), _as_unsigned(_count_ones)),
    **dict.fromkeys(("clz", "clzll"), _as_unsigned(_leading_zeros)),
    "fmod": operator.mod,
    "scalbn": k.ldexp,
    "powi": lambda x, n: k.pow(x, k.convert(n, x.dtype)),
    "exp10": lambda x: k.pow(k.convert(10, x.dtype), x),
    "normcdf": lambda x: 0.5 * k.call("erfc", [x * -math.sqrt(0.5)]),
    "fdim": lambda a, b: k.select(a <= b, 0, a - b),
    "saturate": lambda x: k.select(k.isnan(x), 0, k.minimum(k.maximum(x, 0), 1)),
}
_SIGNED: dict[str, Formula] = {
    **{f"{it}{kind}": getattr(operator, it) for it in ("add", "sub", "mul") for kind in "if"},
    **{"andi": operator.and_, "ori": operator.or_, "xori": operator.xor, "negf": operator.neg},
    **dict.fromkeys(("divf", "divsi", "precise_divf"), operator.truediv),
    **dict.fromkeys(("remf", "remsi"), operator.mod),
    **dict.fromkeys(("minsi", "minimumf"), k.minimum),
    **dict.fromkeys(("maxsi", "maximumf"), k.maximum),
    **dict.fromkeys(
        ("extf", "extsi", "truncf", "sitofp", "fptosi", "fp_to_fp", "ptr_to_int", "int_to_ptr"), lambda x: x
    ),
    **{"minnumf": _ignoring_nan(k.minimum), "maxnumf": _ignoring_nan(k.maximum)},
    "precise_sqrt": _FUNCTIONS["sqrt"],
    "select": k.select,
}
_UNSIGNED: dict[str, Formula] = {
    **{"divui": operator.truediv, "remui": operator.mod, "minui": k.minimum, "maxui": k.maximum},
    **{"extui": lambda x: x, "uitofp": lambda x: x, "mulhiui": _high_product},
}
_ORDERS: tuple[Formula, ...] = operator.lt, operator.le, operator.gt, operator.ge


def _compare_integers(predicate: int, dtype: torch.dtype, a: Value, b: Value) -> Value:
    if predicate < 2:
        return ~a.equals(b) if predicate else a.equals(b)
    return (
        _ORDERS[predicate - 2](a, b)
        if predicate < 6
        else _ORDERS[predicate - 6](unsigned(a, dtype), unsigned(b, dtype))
    )


def _compare_floats(predicate: int, a: Value, b: Value) -> Value:
    """In MLIR's order: false, six that a NaN fails, "ordered", the six again that a NaN passes, and so on."""
    unordered = k.isnan(a) | k.isnan(b)
    if predicate in (7, 14):
        return unordered if predicate == 14 else ~unordered
    holds = (a.equals(b), a > b, a >= b, a < b, a <= b, (a < b) | (a > b))[predicate % 7 - 1]
    return holds | unordered if predicate > 7 else holds


def _shifting(name: str, dtype: torch.dtype) -> Formula:
    most = 8 * compute_type(dtype).itemsize - 1

    def shift(x: Value, count: Value) -> Value:
        count = k.convert(count, torch.int32)
        if name == "shrsi":
            return x >> k.select(k.is_within(count, most), count, most)
        moved = x << (count & most) if name == "shli" else unsigned(x, dtype) >> (count & most)
        return k.select(k.is_within(count, most + 1), moved, 0)

    return shift


def _rounding_toward_zero(dtype: torch.dtype) -> Formula:
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32}[dtype.itemsize]

    def round_down(x: Value) -> Value:
        near = k.cast(x, dtype)
        return k.select(
            k.abs(near) > k.abs(x), reinterpreted(reinterpreted(near, dtype, bits) - 1, bits, dtype), near
        )

    return round_down


def _from_libdevice(operation: Operation) -> Formula:
    name = re.sub(r"^__nv_(fast_)?|_rn$", "", operation.attributes["symbol"])
    for it in (name, name[:-1] if name.endswith(("f", "d")) else name):
        if it in _FUNCTIONS:
            return _FUNCTIONS[it]
    raise operation.refuse(f"libdevice's {operation.attributes['symbol']}")


def formula_for(operation: Operation, sources: Sequence[Type], result: Type) -> Formula | None:
    """Its result is cast to that type afterwards."""
    (dialect, _, name), source, attributes = (
        operation.name.partition("."),
        sources[-1].dtype,
        operation.attributes,
    )
    if dialect == "math":
        return _FUNCTIONS.get(name)
    match name:
        case "extern_elementwise":
            return _from_libdevice(operation)
        case "addptr":
            return lambda address, offset: address + k.convert(offset, torch.int64) * result.pointee.itemsize
        case "bitcast":
            return lambda x: x if result.pointee else reinterpreted(x, source, result.dtype)
        case "cmpi":
            return functools.partial(_compare_integers, attributes["predicate"], source)
        case "cmpf":
            return functools.partial(_compare_floats, attributes["predicate"])
        case "shli" | "shrsi" | "shrui":
            return _shifting(name, source)
        case "trunci":
            return lambda x: x & 1 if result.dtype == torch.bool else x
        case "fptoui":
            return lambda x: k.convert(x, torch.uint64)
        case "extsi" | "sitofp" if source == torch.bool:
            return lambda x: k.select(x, -1, 0)
        case "addi" | "subi" if source == torch.bool:
            return operator.xor
        case "fp_to_fp" if attributes.get("rounding") == _TOWARD_ZERO:
            return _rounding_toward_zero(result.dtype)
        case "clampf":
            least, most = (
                _SIGNED[it + ("imumf" if attributes["propagateNan"] == _PROPAGATES_NAN else "numf")]
                for it in ("min", "max")
            )
            return lambda x, low, high: least(most(x, low), high)
    if name in _UNSIGNED:
        return lambda *arguments: _UNSIGNED[name](*(unsigned(it, source) for it in arguments))
    return _SIGNED.get(name)


def strides_of(name: str, operands: Sequence[Block]) -> Strides | None:
    """They find the dim along which pointers are neighbours. Overflow within a pack is not foreseen."""
    columns = list(zip(*(it.strides for it in operands), strict=True))
    if name in ("arith.extsi", "arith.extui"):
        return operands[0].strides
    if name in ("arith.addi", "tt.addptr", "arith.subi"):
        sign = -1 if name == "arith.subi" else 1
        return tuple(None if a is None or b is None else a + sign * b for a, b in columns)
    if name == "arith.muli" and isinstance(factor := operands[1], Uniform) and factor.constant is not None:
        return tuple(a and a * factor.constant for a, _ in columns)
    return tuple(0 if set(it) == {0} else None for it in columns)
