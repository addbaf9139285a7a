"""The forms in which float64 constants and polynomials are written as GLSL."""

from collections.abc import Sequence

from fitting import Function, fit, horner
from mpmath import mp, mpf

FRACTION_BITS = 62


def words(value: int, count: int) -> str:
    return f"uvec{count}({', '.join(f'0x{(value >> 32 * k) & 0xFFFFFFFF:08X}u' for k in range(count))})"


def extended_literal(value: mpf, kind: str = "Parts") -> str:
    count = {"Parts": 2, "Quad": 4}[kind]
    fraction, exponent = mp.frexp(abs(value))
    significand = words(int(mp.nint(mp.ldexp(fraction, 32 * count))), count)
    return f"{kind}({str(value < 0).lower()}, {exponent - 1}, {significand})"


def extended(name: str, value: mpf, kind: str = "Parts") -> str:
    return f"const {kind} {name} = {extended_literal(value, kind)};"


def extended_array(name: str, meaning: str, values: Sequence[mpf]) -> str:
    literals = [f"{extended_literal(value)}," for value in values]
    width = max(map(len, literals))
    rows = "".join(
        f"    {text:{width}}  // {float(value):.3g}\n" for text, value in zip(literals, values, strict=True)
    )
    return f"// {meaning}\nconst Parts {name}[{len(values)}] = {{\n{rows}}};"


def fixed_polynomial(name: str, meaning: str, function: Function, bits: int = 60) -> str:
    """The function on [0, 1], within 2^-bits, in the fixed point of fixed.glsl."""
    coefficients = fit(function, 0, 1, 2.0**-bits, origin=0.5)

    def bound(degree: int) -> mpf:
        """On the size of Horner's partial sums, down to this degree."""
        sizes = [abs(coefficient) for coefficient in reversed(coefficients)]
        return max(mp.polyval(sizes[: len(sizes) - k], 0.5) for k in range(degree, len(sizes)))

    def scaled(degree: int, shift: int = 0) -> int:
        return int(mp.nint(mp.ldexp(coefficients[degree], FRACTION_BITS - shift)))

    if bound(0) >= 2:
        raise ValueError(f"{name} overflows its fixed point")
    # Each later step halves an error, so the steps down to degree k need no bits below the k-th.
    last = len(coefficients) - 1
    split = next(k for k in range(last + 1) if mp.ldexp(bound(k), FRACTION_BITS - k) < 2**31)
    lines = ["uvec2 t = fixed_center(u);", f"int tail = {scaled(last, split)};"]
    lines += [f"tail = fixed_short_mad(tail, t, {scaled(k, split)});" for k in reversed(range(split, last))]
    lines += [f"uvec2 sum = fixed_widen(tail, {split}u);"]
    lines += [f"sum = fixed_mad(sum, t, {words(scaled(k), 2)});" for k in reversed(range(split))]
    body = "".join(f"  {line}\n" for line in lines)
    return f"// {meaning}\nuvec2 {name}(uvec2 u) {{\n{body}  return sum;\n}}"


def literal(value: mpf) -> str:
    return f"{float(value)!r}lf"


def native_polynomial(name: str, meaning: str, function: Function, low: mpf, high: mpf, bits: int) -> str:
    coefficients = fit(function, low, high, 2.0**-bits)
    return f"// {meaning}\n" + horner(name, "double", [literal(value) for value in coefficients])


def native_constant(name: str, value: mpf, part_bits: Sequence[int] = ()) -> str:
    """A double, or a vector that sums to the value and whose leading parts are this short."""
    parts = []
    for bits in part_bits:
        with mp.workprec(bits):
            parts.append(+value)
        value -= parts[-1]
    if not parts:
        return f"const double {name} = {literal(value)};"
    kind = f"dvec{len(parts) + 1}"
    declaration, initializer = (
        f"const {kind} {name} =",
        f"{kind}({', '.join(map(literal, [*parts, value]))});",
    )
    return declaration + ("\n    " if len(declaration + initializer) >= 110 else " ") + initializer


def if_native(*sections: str) -> str:
    return "#if NATIVE_FLOAT64\n" + "\n\n".join(sections) + "\n#endif"
