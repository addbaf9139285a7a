"""Each function's exact value, domain and error bound. Shared by test_accuracy.py and scripts/accuracy.py."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from mpmath import mp, mpf
from torch import Tensor, special


class Sampler:
    """Seeded float64 samples that span one dtype's range, subnormals included."""

    def __init__(self, dtype: torch.dtype, count: int) -> None:
        info = torch.finfo(dtype)
        self.count = count
        self.generator = torch.Generator().manual_seed(0)
        self.epsilon = math.log2(info.eps)
        self.lowest = math.log2(info.tiny) + self.epsilon
        self.highest = math.log2(info.max)

    def between(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self.count, dtype=torch.float64, generator=self.generator)

    def sizes(self, low: float | None = None, high: float | None = None) -> Tensor:
        """From 2^low to 2^high, spread evenly over the exponents."""
        return self.between(
            self.lowest if low is None else low, self.highest if high is None else high
        ).exp2()

    def signed(self, low: float | None = None, high: float | None = None) -> Tensor:
        return self.sizes(low, high) * self.between(-1, 1).sign()

    def near(self, center: float) -> Tensor:
        return center * (1 + self.signed(self.epsilon, -1))


# Each gives a list of regions: a tensor for each, or a tuple of them for a function of two arguments.
Domain = Callable[[Sampler], list]


def line(s: Sampler) -> list:
    return [s.between(-7, 7), s.signed(), s.signed(-30, 30)]


def positive(s: Sampler) -> list:
    return [s.between(0.5, 3), s.sizes(), s.near(1)]


def unit(s: Sampler) -> list:
    return [s.between(-1, 1), s.signed(high=0), s.signed(-30, 0), 1 - s.sizes(s.epsilon, -1)]


def angles(s: Sampler) -> list:
    nearest_to_a_zero = torch.tensor([6381956970095103 * 2.0**797], dtype=torch.float64)
    return [*line(s), s.sizes(0, 22).round() * (math.pi / 2), nearest_to_a_zero]


def exponents(s: Sampler, unit: float = math.log(2)) -> list:
    ends = [s.between(s.lowest - 2, s.lowest + 60), s.between(s.highest - 1, s.highest + 2)]
    return [s.between(-2, 2), s.signed(high=0), s.signed(-30, 5)] + [
        unit * x for x in [s.between(s.lowest, s.highest), *ends]
    ]


def plane(s: Sampler) -> list:
    regions = [
        partial(s.between, -3, 3),
        s.signed,
        partial(s.signed, -30, 30),
        partial(s.signed, high=s.lowest + 60),
    ]
    return [(region(), region()) for region in regions]


def powers(s: Sampler) -> list:
    """Exponents that spread the result over its whole range, where an error in log(x) weighs most."""
    bases = [*positive(s), s.between(1.38, 1.45)]
    spread = [(x, s.between(s.lowest, s.highest) / x.log2()) for x in bases]
    return [*spread, (s.between(-9, 9), s.between(-30, 30).round())]


def gammas(s: Sampler) -> list:
    return [
        s.between(-20, 20),
        s.sizes(),
        s.signed(-20, -s.epsilon - 4),
        s.near(1),
        s.near(2),
        s.near(1.4616),
    ]


def orders(s: Sampler) -> list:
    return [s.between(0, 20), s.sizes(high=1), s.sizes(-10, 10)]


def shapes(s: Sampler) -> list:
    large, wide = s.sizes(4, 13), s.sizes(4, 8)
    around = [(large, large + large.sqrt() * s.between(-3, 3)), (wide, wide * s.between(0.5, 1.5))]
    return [(s.sizes(-40, 6), s.sizes(-30, 6)), (s.between(0, 40), s.between(0, 60)), *around]


@dataclass(frozen=True)
class Case:
    function: Callable[..., Tensor]
    exact: Callable[..., mpf]
    domain: Domain
    # In ulp: emulated float64, native float64, float32.
    bounds: tuple[float, float, float] = (1, 2, 4)
    # Near a zero the error is absolute: results smaller than this count as this large.
    scale: Callable[..., float] = lambda *_: 0.0

    def bound(self, dtype: torch.dtype, emulated: bool) -> float:
        return self.bounds[2 if dtype == torch.float32 else 0 if emulated else 1]


def ndtri(p: mpf) -> mpf:
    start = special.ndtri(torch.tensor(float(p), dtype=torch.float64)).item()
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), start)


def zeta(s: mpf, q: mpf) -> mpf:
    # The error of mpmath's sum is absolute.
    with mp.extraprec(int(s * max(0, math.log2(abs(q))))):
        return mp.zeta(s, q).real


def amplitude(x: float) -> float:
    return x**-0.5 if x > 0.5 else 0


LOOSE = (5, 5, 5)
ONCE = (1, 1, 1)

ELEMENTARY = {
    "exp": Case(torch.exp, mp.exp, exponents),
    "exp2": Case(torch.exp2, partial(mp.power, 2), partial(exponents, unit=1)),
    "expm1": Case(torch.expm1, mp.expm1, exponents),
    "log": Case(torch.log, mp.log, positive),
    "log2": Case(torch.log2, partial(mp.log, b=2), positive),
    "log10": Case(torch.log10, mp.log10, positive),
    "log1p": Case(torch.log1p, mp.log1p, lambda s: [*positive(s), *(-x.abs() for x in unit(s))]),
    "pow": Case(torch.pow, mp.power, powers),
    "sqrt": Case(torch.sqrt, mp.sqrt, positive, ONCE),
    "hypot": Case(torch.hypot, mp.hypot, plane),
    "sin": Case(torch.sin, mp.sin, angles),
    "cos": Case(torch.cos, mp.cos, angles),
    "tan": Case(torch.tan, mp.tan, angles),
    "asin": Case(torch.asin, mp.asin, unit),
    "acos": Case(torch.acos, mp.acos, unit),
    "atan": Case(torch.atan, mp.atan, line),
    "atan2": Case(torch.atan2, mp.atan2, plane),
    "sinh": Case(torch.sinh, mp.sinh, exponents),
    "cosh": Case(torch.cosh, mp.cosh, exponents),
    "tanh": Case(torch.tanh, mp.tanh, exponents),
    "asinh": Case(torch.asinh, mp.asinh, line),
    "acosh": Case(torch.acosh, mp.acosh, lambda s: [1 + s.sizes(s.epsilon, 5), s.sizes(0)]),
    "atanh": Case(torch.atanh, mp.atanh, unit),
    "erf": Case(torch.erf, mp.erf, lambda s: [*unit(s), s.between(-7, 7)]),
    "erfc": Case(torch.erfc, mp.erfc, lambda s: [*unit(s), s.between(-6, 10), s.between(0, 28)], LOOSE),
    "erfinv": Case(torch.erfinv, mp.erfinv, unit, LOOSE),
    "lgamma": Case(torch.lgamma, lambda x: mp.loggamma(x).real, gammas, LOOSE, lambda x: 1),
    "digamma": Case(torch.digamma, mp.digamma, gammas, LOOSE, lambda x: 1),
}

SPECIAL = {
    "erfcx": Case(
        special.erfcx,
        lambda x: mp.erfc(x) * mp.exp(x * x),
        lambda s: [s.between(-27, 28), s.sizes(high=25)],
        ONCE,
    ),
    "ndtri": Case(special.ndtri, ndtri, lambda s: [s.between(0, 1), s.sizes(high=0), s.sizes(-100, 0)], ONCE),
    "log_ndtr": Case(
        special.log_ndtr,
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        lambda s: [s.between(-40, 40), s.signed(-30, 20)],
        ONCE,
    ),
    "i0": Case(special.i0, partial(mp.besseli, 0), orders, ONCE),
    "i1": Case(special.i1, partial(mp.besseli, 1), orders, ONCE),
    "i0e": Case(special.i0e, lambda x: mp.besseli(0, x) / mp.exp(x), orders, ONCE),
    "i1e": Case(special.i1e, lambda x: mp.besseli(1, x) / mp.exp(x), orders, ONCE),
    "modified_bessel_k0": Case(special.modified_bessel_k0, partial(mp.besselk, 0), orders, ONCE),
    "modified_bessel_k1": Case(special.modified_bessel_k1, partial(mp.besselk, 1), orders, ONCE),
    "bessel_j0": Case(special.bessel_j0, partial(mp.besselj, 0), orders, ONCE, amplitude),
    "bessel_j1": Case(special.bessel_j1, partial(mp.besselj, 1), orders, ONCE, amplitude),
    "bessel_y0": Case(special.bessel_y0, partial(mp.bessely, 0), orders, ONCE, amplitude),
    "bessel_y1": Case(special.bessel_y1, partial(mp.bessely, 1), orders, ONCE, amplitude),
    "airy_ai": Case(
        special.airy_ai,
        mp.airyai,
        lambda s: [s.between(-3, 3), s.between(-100, 110)],
        (8, 8, 1),
        lambda x: 0.25 * (x < 0),
    ),
    "zeta": Case(special.zeta, zeta, lambda s: [(1 + s.sizes(-20, 6), s.sizes(-5, 8))], ONCE),
    "gammainc": Case(
        special.gammainc, lambda a, x: mp.gammainc(a, 0, x, regularized=True), shapes, (32, 32, 1)
    ),
    "gammaincc": Case(special.gammaincc, partial(mp.gammainc, regularized=True), shapes, (32, 32, 1)),
}

CASES = ELEMENTARY | SPECIAL


@mp.workprec(100)
def error_in_ulp(got: float, exact: mpf, scale: float, info: torch.finfo) -> float:
    if math.isnan(got):
        return math.inf
    # Infinity stands for the power of two just beyond the range.
    beyond = mp.ldexp(1, math.frexp(info.max)[1])
    exact, value = (max(-beyond, min(mpf(x), beyond)) for x in (exact, got))
    size = min(max(abs(exact), scale, info.tiny), info.max)
    return float(abs(value - exact) / mp.ldexp(info.eps, mp.frexp(size)[1] - 1))


class Trial:
    """A function's sampled arguments with their exact results."""

    def __init__(self, name: str, dtype: torch.dtype, count: int) -> None:
        self.name, self.dtype, self.rows = name, dtype, []
        regions = [
            torch.stack(x if isinstance(x, tuple) else [x], 1)
            for x in CASES[name].domain(Sampler(dtype, count))
        ]
        samples = torch.cat(regions).to(dtype)
        self.exact = []
        for row in samples[(samples.isfinite() & (samples != 0)).all(1)].tolist():
            try:
                with mp.workprec(100):
                    self.exact.append(CASES[name].exact(*map(mpf, row)))
            except ValueError:  # A pole.
                continue
            self.rows.append(row)

    def worst(self, device: str) -> tuple[float, list[float]]:
        """The largest error in ulp, and its arguments."""
        case, info = CASES[self.name], torch.finfo(self.dtype)
        results = case.function(*torch.tensor(self.rows, dtype=self.dtype).T.contiguous().to(device)).tolist()
        trials = zip(results, self.exact, self.rows, strict=True)
        return max((error_in_ulp(got, exact, case.scale(*row), info), row) for got, exact, row in trials)
