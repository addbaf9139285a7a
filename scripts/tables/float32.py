"""Writes the constants and polynomials of the float32 functions: `python scripts/tables/float32.py`."""

from functools import partial

from fitting import Function, fit, horner, write_table
from mpmath import mp, mpf


def rounded(value: mpf, bits: int = 24) -> mpf:
    with mp.workprec(bits):
        return +mpf(value)


def literal(value: mpf) -> str:
    return f"{float(rounded(value)):.8e}"


def constant(name: str, value: mpf) -> str:
    return f"const float F32_{name} = {literal(value)};"


def pair(name: str, value: mpf, bits: int = 24) -> str:
    """The value as a sum of two floats, of which the first has only this many bits."""
    high = rounded(value, bits)
    return f"const vec2 F32_{name} = vec2({literal(high)}, {literal(value - high)});"


def polynomial(
    name: str,
    meaning: str,
    function: Function,
    span: tuple[mpf, mpf],
    tolerance: float,
    origin: mpf = 0,
) -> str:
    coefficients = fit(function, *span, tolerance, origin)
    return f"// {meaning}\n" + horner(f"f32_{name}_series", "float", [literal(c) for c in coefficients])


def odd_tail(name: str, function: Function, limit: mpf, tolerance: float) -> str:
    """For an odd function whose slope at zero is 1."""
    return polynomial(
        name,
        f"{name}(a) = a + a^3 * series(a^2), for |a| up to {float(limit):.3g}",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        (0, limit**2),
        tolerance,
    )


def exp_table() -> list[str]:
    limit = 0.348
    return [
        polynomial(
            "exp",
            "exp(x) = 1 + x + x^2 * series(x), for |x| up to log(2) / 2",
            lambda x: (mp.expm1(x) - x) / x**2,
            (-limit, limit),
            1e-7,
        )
    ]


def log_table() -> list[str]:
    span = (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1)
    meaning = "log(1 + x) = x + x^2 * series(x), for 1 + x between the roots of 1/2 and 2"
    return [polynomial("log", meaning, lambda x: (mp.log1p(x) - x) / x**2, span, 6e-8)]


def pair_log_table() -> list[str]:
    return [
        pair("THIRD", mpf(1) / 3),
        polynomial(
            "pair_log",
            "atanh(s) = s + s^3 / 3 + s^5 * series(s^2), for |s| up to 0.172",
            lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
            (0, 0.172**2),
            1e-7,
        ),
    ]


def trig_table() -> list[str]:
    limit = mp.pi / 4
    bits = int(mp.ldexp(2 / mp.pi, 7 * 32))
    words = [f"0x{bits >> (32 * index) & 0xFFFFFFFF:08X}u" for index in reversed(range(7))]
    return [
        (
            "// The bits of 2 / pi after the point, the highest first.\n"
            f"const uvec3 F32_TWO_OVER_PI_HIGH = uvec3({', '.join(words[:3])});\n"
            f"const uvec3 F32_TWO_OVER_PI_LOW = uvec3({', '.join(words[3:6])});\n"
            f"const uint F32_TWO_OVER_PI_LAST = {words[6]};"
        ),
        f"const uint F32_HALF_PI_FIXED = 0x{int(mp.nint(mp.ldexp(mp.pi, 28))):08X}u;  // in 2^-29",
        odd_tail("sin", mp.sin, limit, 3e-8),
        polynomial(
            "cos",
            "cos(a) = 1 - a^2 / 2 + a^4 * series(a^2), for |a| up to pi / 4",
            lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
            (0, limit**2),
            1e-8,
        ),
    ]


def erf_table() -> list[str]:
    return [
        polynomial(
            "erf",
            "erf(a) = a * series(a^2), for |a| up to 1",
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z),
            (0, 1),
            1e-8,
        ),
        polynomial(
            "erf_tail",
            "erfc(a) = exp(series(a - 1)), for a from 1 to 4",
            lambda a: mp.log(mp.erfc(a)),
            (1, 4),
            2e-7,
            origin=1,
        ),
        polynomial(
            "erfc",
            "erfc(a) = exp(series((a - 2) / (a + 2)) - a^2) / (1 + 2 * a), for a from 0.5 to 10.1",
            lambda t: mp.log(mp.erfc(a := 2 * (1 + t) / (1 - t)) * (1 + 2 * a)) + a**2,
            (-0.6, 0.67),
            1e-8,
        ),
    ]


def erfinv_table() -> list[str]:
    def ratio(w: mpf) -> mpf:
        return mp.erfinv(a := mp.sqrt(-mp.expm1(-w))) / a

    return [
        polynomial(
            "erfinv",
            "erfinv(a) = a * series(w), for w = -log(1 - a^2) up to 4",
            ratio,
            (0, 4),
            1e-8,
        ),
        polynomial(
            "erfinv_tail",
            "erfinv(a) = a * series(sqrt(w) - 3), for w from 4 to 16",
            lambda root: ratio(root**2),
            (2, 4),
            3e-8,
            origin=3,
        ),
    ]


def lgamma_table() -> list[str]:
    def stirling(z: mpf) -> mpf:
        a = 1 / mp.sqrt(z)
        return (mp.loggamma(a) - (a - 0.5) * mp.log(a) + a - mp.log(2 * mp.pi) / 2) * a

    near = [
        polynomial(
            f"lgamma_{word}",
            f"lgamma({zero} + x) = x * series(x), for |x| up to 1/2",
            partial(lambda zero, x: mp.loggamma(zero + x) / x, zero),
            (-0.5, 0.5),
            1e-8,
        )
        for word, zero in (("one", 1), ("two", 2))
    ]
    return [
        constant("STIRLING", (mp.log(2 * mp.pi) - 1) / 2),
        *near,
        polynomial(
            "stirling",
            "lgamma(a) = (a - 1/2) * (log(a) - 1) + F32_STIRLING + series(1 / a^2) / a, from a = 8",
            stirling,
            (0, 1 / 64),
            1e-7,
        ),
        polynomial(
            "sinc",
            "sin(pi * a) / pi = a + a^3 * series(a^2), for |a| up to 1/2",
            lambda z: (mp.sincpi(mp.sqrt(z)) - 1) / z,
            (0, 0.25),
            5e-8,
        ),
    ]


def digamma_table() -> list[str]:
    zero = mp.findroot(mp.digamma, 1.5)
    return [
        pair("DIGAMMA_ZERO", zero),
        polynomial(
            "digamma",
            "digamma(a) = (a - F32_DIGAMMA_ZERO) * series(a - 3/2), for a from 1 to 2",
            lambda a: mp.digamma(a) / (a - zero),
            (1, 2),
            2e-8,
            origin=1.5,
        ),
        polynomial(
            "digamma_tail",
            "digamma(a) = log(a) - 1 / (2 * a) + series(1 / a^2) / a^2, from a = 2",
            lambda z: (mp.digamma(1 / mp.sqrt(z)) + mp.log(z) / 2 + mp.sqrt(z) / 2) / z,
            (0, 0.25),
            2e-8,
        ),
        polynomial(
            "cotangent",
            "pi * cot(pi * a) = 1 / a - 4 * a + a * series(a^2), for |a| up to 1/2",
            lambda z: mp.pi * mp.cot(mp.pi * mp.sqrt(z)) / mp.sqrt(z) - 1 / z + 4,
            (0, 0.25),
            3e-8,
        ),
    ]


def constants_table() -> list[str]:
    constants = [
        pair("LN2", mp.ln2),
        pair("LOG2_E", 1 / mp.ln2),
        pair("HALF_PI", mp.pi / 2),
        constant("LOG10_E", 1 / mp.ln10),
    ]
    short = [pair("LN2_SHORT", mp.ln2, 15), pair("LOG10_2_SHORT", mp.log10(2), 15)]
    note = "// The first part of these can be multiplied exactly by any exponent."
    return ["\n".join(constants), "\n".join([note, *short])]


def main() -> None:
    tables = {
        "constants": constants_table(),
        "exp": exp_table(),
        "log": log_table(),
        "pair_log": pair_log_table(),
        "trig": trig_table(),
        "arc": [
            odd_tail("asin", mp.asin, 0.5, 3e-8),
            odd_tail("atan", mp.atan, 1, 3e-8),
        ],
        "hyperbolic": [
            odd_tail("sinh", mp.sinh, 1, 3e-8),
            odd_tail("tanh", mp.tanh, 0.625, 6e-8),
        ],
        "erf": erf_table(),
        "erfinv": erfinv_table(),
        "lgamma": lgamma_table(),
        "digamma": digamma_table(),
    }
    for name, sections in tables.items():
        write_table(f"f32_{name}", __file__, sections)


if __name__ == "__main__":
    main()
