"""Writes the Bessel, Airy, zeta and incomplete gamma tables: python scripts/tables/float64_special.py"""

from functools import partial

from fitting import Function, write_table
from float64_forms import extended_array, fixed_polynomial
from mpmath import mp, mpf

BITS = 57
OCTAVES = (2, 4, 8)
FAR = 16


def write(topic: str, sections: list[str], include: str) -> None:
    write_table(f"f64_{topic}", __file__, sections, [include])


def by_octave(name: str, meaning: str, function: Function) -> list[str]:
    """A function of x >= 2 that has a limit at infinity, on the pieces of octaves.glsl."""

    def octave(start: int) -> str:
        return fixed_polynomial(
            f"{name}_from_{start}", f"x = {start} (1 + u)", lambda u: function(start * (1 + u)), BITS
        )

    far = fixed_polynomial(f"{name}_far", f"x = {FAR} / u", lambda u: function(FAR / u), BITS)
    cases = "".join(f"  if (x.start == {start}) return {name}_from_{start}(x.u);\n" for start in OCTAVES)
    choice = f"// {meaning}\nuvec2 {name}(Octave x) {{\n{cases}  return {name}_far(x.u);\n}}"
    return [*map(octave, OCTAVES), far, choice]


def scaled_i(order: mpf, x: mpf) -> mpf:
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)


def scaled_k(order: mpf, x: mpf) -> mpf:
    return mp.besselk(order, x) * mp.exp(x) * mp.sqrt(x)


def modulus(order: mpf, x: mpf) -> mpf:
    return abs(mp.hankel1(order, x)) * mp.sqrt(x)


def phase(order: mpf, x: mpf) -> mpf:
    return mp.arg(mp.hankel1(order, x) * mp.expj(-x)) * 2 / mp.pi


def series(order: int, harmonic: bool, u: mpf) -> mpf:
    def term(k: int) -> mpf:
        weight = (mp.harmonic(k) + mp.harmonic(k + order)) / 2 if harmonic else 1
        return weight * (2 * u - 1) ** k / (mp.factorial(k) * mp.factorial(k + order))

    return mp.fsum(map(term, range(30))) / 2


def bessel() -> None:
    near, i, k, waves = [], [], [], []
    for n in (0, 1):
        terms = f"z^k / (2 k! (k + {n})!), for z = 2 u - 1"
        near.append(
            fixed_polynomial(f"fixed_bessel_series{n}", f"The sum of {terms}", partial(series, n, False))
        )
        meaning = f"The sum of (H(k) + H(k + {n})) / 2 times {terms}"
        near.append(fixed_polynomial(f"fixed_bessel_harmonic{n}", meaning, partial(series, n, True)))
        i += by_octave(f"fixed_bessel_i{n}", f"I{n}(x) exp(-x) sqrt(x)", partial(scaled_i, n))
        k += by_octave(f"fixed_bessel_k{n}", f"K{n}(x) exp(x) sqrt(x)", partial(scaled_k, n))
        waves += by_octave(f"fixed_bessel_modulus{n}", f"|J{n}(x) + i Y{n}(x)| sqrt(x)", partial(modulus, n))
        meaning = f"arg(J{n}(x) + i Y{n}(x)) - x, in quarter turns"
        waves += by_octave(f"fixed_bessel_phase{n}", meaning, partial(phase, n))
    write("bessel_series", near, "fixed")
    write("bessel_i", i, "octaves")
    write("bessel_k", k, "octaves")
    write("bessel_waves", waves, "octaves")


def airy() -> None:
    """Away from zero, Ai is made of Bessel functions of order 1/3 in x = 2/3 |a|^(3/2)."""
    third = mpf(1) / 3
    weight = mp.sqrt(0.5)
    sections = [
        fixed_polynomial("fixed_airy_left", "Ai(-32 u / 15)", lambda u: mp.airyai(-32 * u / 15)),
        fixed_polynomial("fixed_airy_right", "Ai(32 u / 15)", lambda u: mp.airyai(32 * u / 15)),
    ]
    sections += by_octave(
        "fixed_airy_decay", "Ai(a) exp(x) a^(1/4)", lambda x: scaled_k(third, x) * weight / mp.pi
    )
    meaning = "m in Ai(-a) a^(1/4) = m cos(x + p pi / 2)"
    sections += by_octave("fixed_airy_modulus", meaning, lambda x: modulus(third, x) * weight)
    sections += by_octave("fixed_airy_phase", "p in the same", lambda x: phase(third, x) + third)
    write("airy", sections, "octaves")


def zeta() -> None:
    values = [mp.bernoulli(2 * k) / mp.factorial(2 * k) for k in range(1, 13)]
    write("zeta", [extended_array("EULER_MACLAURIN", "B(2 k) / (2 k)!, from k = 1", values)], "soft_parts")


def incomplete_gamma() -> None:
    """Solves mu mu' = eta (1 + mu) as a power series in eta, and divides eta by it."""
    count = 22
    mu = [mpf(0), mpf(1)]
    for n in range(2, count + 2):
        mu.append(mu[n - 1] / (n + 1) - mp.fsum(mu[j] * mu[n + 1 - j] for j in range(2, n)) / 2)
    ratio = [mpf(1)]
    for n in range(1, count + 1):
        ratio.append(-mp.fsum(mu[j + 1] * ratio[n - j] for j in range(1, n + 1)))
    meaning = "The Taylor series of eta / mu from eta^1, where eta^2 / 2 = mu - log(1 + mu)"
    write("igamma", [extended_array("ETA_OVER_MU", meaning, ratio[1:])], "soft_parts")


if __name__ == "__main__":
    bessel()
    airy()
    zeta()
    incomplete_gamma()
