"""Writes the constants and polynomials of the float64 functions: python scripts/tables/float64.py"""

from fitting import write_table
from float64_forms import extended, fixed_polynomial, if_native, native_constant, native_polynomial
from mpmath import mp, mpf

STIRLING_START = 8


def write(topic: str, *sections: str, include: str = "fixed") -> None:
    write_table(f"f64_{topic}", __file__, sections, [include])


def erfcx(x: mpf) -> mpf:
    return mp.exp(x * x) * mp.erfc(x)


def atanh_tail(z: mpf) -> mpf:
    return (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def constants() -> None:
    lines = [
        extended("EXT_LN2", mp.ln2),
        extended("EXT_LOG2E", 1 / mp.ln2),
        extended("EXT_LOG10E", 1 / mp.ln10),
        extended("EXT_PI", mp.pi),
        extended("EXT_SQRT_HALF", mp.sqrt(0.5)),
        extended("EXT_EULER", mp.euler),
        extended("EXT_SQRT_TWO_PI", mp.sqrt(2 * mp.pi)),
        extended("EXT_TWO_OVER_PI", 2 / mp.pi),
        extended("EXT_TWO_OVER_SQRT_PI", 2 / mp.sqrt(mp.pi)),
        extended("EXT_LOG_SQRT_TWO_PI", mp.log(2 * mp.pi) / 2),
        extended("EXT_DIGAMMA_ROOT_FRACTION", digamma_root() - 1),
        extended("QUAD_LOG2E", 1 / mp.ln2, "Quad"),
    ]
    native = [
        native_constant("LN2", mp.ln2, [32]),
        native_constant("LOG2E", 1 / mp.ln2, [32]),
        native_constant("LOG10E", 1 / mp.ln10, [32]),
        native_constant("LOG10_OF_2", mp.log10(2), [32]),
        native_constant("HALF_PI", mp.pi / 2, [33, 33, 33]),
    ]
    native_section = if_native(
        "// Each is the sum of its parts. Short parts give exact products.\n" + "\n".join(native)
    )
    write("constants", "\n".join(lines), native_section, include="quad")


def exponentials() -> None:
    reach = mp.ln2 / 2 + 2**-20
    write(
        "exp",
        fixed_polynomial(
            "fixed_exp2_slope", "(2^f - 1) / f, for f = u - 1/2", lambda u: mp.powm1(2, u - 0.5) / (u - 0.5)
        ),
        if_native(
            native_polynomial(
                "native_exp_tail",
                "(e^x - 1 - x) / x^2, for |x| <= log(2) / 2",
                lambda x: (mp.expm1(x) - x) / x**2,
                -reach,
                reach,
                bits=55,
            ),
            native_polynomial(
                "native_tanh_tail",
                "(tanh(a) - a) / a^3, for x = a^2 <= 9/16",
                lambda x: (mp.tanh(mp.sqrt(x)) / mp.sqrt(x) - 1) / x,
                0,
                9 / 16,
                bits=56,
            ),
        ),
    )


def logarithms() -> None:
    write(
        "log",
        fixed_polynomial(
            "fixed_atanh_tail",
            "4 (atanh(s) - s) / s^3, for u = 32 s^2",
            lambda u: 4 * atanh_tail(u / 32),
            bits=61,
        ),
        if_native(
            native_polynomial(
                "native_atanh_tail",
                "(atanh(s) - s) / s^3, for x = s^2 <= 0.0295",
                atanh_tail,
                0,
                0.0295,
                bits=53,
            )
        ),
    )


def two_over_pi_words() -> str:
    count, leading_zeros = 39, 64
    with mp.workprec(32 * count):
        bits = int(mp.ldexp(2 / mp.pi, 32 * count - leading_zeros))
    literals = [f"0x{(bits >> 32 * k) & 0xFFFFFFFF:08X}u" for k in reversed(range(count))]
    rows = "".join(f"    {', '.join(literals[k : k + 8])},\n" for k in range(0, count, 8))
    comment = "// The bits of 2 / pi, the highest word first, with two words before the point."
    return f"{comment}\nconst uint TWO_OVER_PI_WORDS[{count}] = {{\n{rows}}};"


def trigonometry() -> None:
    reach = (mp.pi / 4 + 2**-20) ** 2
    write(
        "sin",
        two_over_pi_words(),
        fixed_polynomial(
            "fixed_sin_slope",
            "sin(r pi / 2) / r, for u = r^2",
            lambda u: mp.sinpi(mp.sqrt(u) / 2) / mp.sqrt(u),
        ),
        if_native(
            native_polynomial(
                "native_sin_tail",
                "(sin(r) - r) / r^3, for x = r^2 and |r| <= pi / 4",
                lambda x: (mp.sinc(mp.sqrt(x)) - 1) / x,
                0,
                reach,
                bits=56,
            ),
            native_polynomial(
                "native_cos_tail",
                "(cos(r) - 1 + r^2 / 2) / r^4, for x = r^2 and |r| <= pi / 4",
                lambda x: (mp.cos(mp.sqrt(x)) - 1 + x / 2) / x**2,
                0,
                reach,
                bits=56,
            ),
        ),
    )
    write(
        "atan",
        fixed_polynomial(
            "fixed_atan_slope", "atan(r) / r, for u = r^2", lambda u: mp.atan(mp.sqrt(u)) / mp.sqrt(u)
        ),
    )


def error_functions() -> None:
    def erf_slope(square: mpf) -> mpf:
        return mp.erf(mp.sqrt(square)) / mp.sqrt(square)

    write(
        "erf",
        fixed_polynomial("fixed_erf_slope", "erf(x) / x, for u = x^2", erf_slope),
        fixed_polynomial(
            "fixed_erfcx_slope", "erfcx(x) / u, for u = 3 / (x + 3)", lambda u: erfcx(3 / u - 3) / u
        ),
        if_native(
            native_polynomial(
                "native_erf_tail",
                "erf(a) / a - 1, for x = a^2 <= 1",
                lambda x: erf_slope(x) - 1,
                0,
                1,
                bits=56,
            ),
            native_polynomial(
                "native_erfcx",
                "erfcx(a), for x = (a - 3) / (a + 3) and 1 <= a <= 6",
                lambda x: erfcx(3 * (1 + x) / (1 - x)),
                -0.5,
                1 / 3,
                bits=56,
            ),
        ),
    )


def erfinv_slope(w: mpf) -> mpf:
    """erfinv(x) / x, for w = -log(1 - x^2). It goes through erfc, as x may be 1 to hundreds of digits."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.findroot(lambda y: mp.log(mp.erfc(y) * (1 + x)) + w, mp.sqrt(w)) / x


def inverse_error_functions() -> None:
    def tail(start: int) -> str:
        meaning = f"erfinv(x) / (x v), for v = sqrt(-log(1 - x^2)) = {start} (1 + u)"
        return fixed_polynomial(
            f"fixed_erfinv_from_{start}",
            meaning,
            lambda u: erfinv_slope((start * (1 + u)) ** 2) / (start * (1 + u)),
        )

    meaning = "erfinv(x) / x, for -log(1 - x^2) = 4 u"
    center = fixed_polynomial("fixed_erfinv_center", meaning, lambda u: erfinv_slope(4 * u))
    write("erfinv", center, tail(2), tail(4), tail(8), tail(16))


def digamma_root() -> mpf:
    return mp.findroot(mp.digamma, 1.5)


def gamma_functions() -> None:
    root = digamma_root()

    def lgamma_tail(u: mpf) -> mpf:
        x = STIRLING_START / mp.sqrt(u)
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    def digamma_tail(u: mpf) -> mpf:
        x = STIRLING_START / mp.sqrt(u)
        return x * x * (mp.log(x) - 1 / (2 * x) - mp.digamma(x))

    far = f"for u = ({STIRLING_START} / x)^2"
    write(
        "gamma",
        fixed_polynomial(
            "fixed_lgamma_core", "lgamma(1 + u) / (u (u - 1))", lambda u: mp.loggamma(1 + u) / (u * (u - 1))
        ),
        fixed_polynomial(
            "fixed_lgamma_tail", f"x (lgamma(x) - Stirling's formula), {far}", lgamma_tail, bits=57
        ),
        fixed_polynomial(
            "fixed_digamma_core",
            "digamma(x) / (x - its root), for x = 1 + u",
            lambda u: mp.digamma(1 + u) / (1 + u - root),
        ),
        fixed_polynomial(
            "fixed_digamma_tail", f"x^2 (log(x) - 1 / (2 x) - digamma(x)), {far}", digamma_tail, bits=56
        ),
    )


if __name__ == "__main__":
    constants()
    exponentials()
    logarithms()
    trigonometry()
    error_functions()
    inverse_error_functions()
    gamma_functions()
