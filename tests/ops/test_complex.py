"""Complex arithmetic and functions: accuracy over the whole plane, branch cuts and special values."""

import math

import pytest
import torch
from support import assert_same, sample

FUNCTIONS = [
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "abs", "angle"),
    *("sin", "cos", "tan", "asin", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
]
# Of the result's magnitude, in units of the dtype's epsilon. The CPU's own error is in this too.
MOST_ERROR = 6
COMPLEXES = [torch.complex64, pytest.param(torch.complex128, marks=pytest.mark.slow)]


def grid(values, dtype):
    parts = torch.tensor(
        [*values, *(-value for value in values if not math.isnan(value))], dtype=dtype.to_real()
    )
    return torch.view_as_complex(torch.cartesian_prod(parts, parts))


def special_values(dtype):
    """Both sides of every branch cut, the branch points, infinities and NaN."""
    return grid([0.0, 0.25, 1, 2, 4, 100, math.inf, math.nan], dtype)


def whole_plane(dtype):
    info = torch.finfo(dtype)
    overflow = math.log(info.max)
    sizes = [
        math.sqrt(info.tiny) / 1e3,
        info.eps,
        0.01,
        1 - info.eps,
        1,
        1 + info.eps,
        math.pi / 2,
        math.pi,
        21,
        81,
    ]
    sizes += [overflow + 0.25, 1 / info.eps, math.sqrt(info.max) * 4, info.max / 2]
    normal = sample(4, 2000, dtype=dtype)
    near = [normal[0], normal[1] * 1e-4, normal[2] * 8, normal[3].sgn()]
    return torch.cat([grid(sizes, dtype), *near])


def on_cpu(function, *operands):
    """One element at a time: the CPU's vector code takes shortcuts at special values."""
    return function(*(operand.repeat_interleave(2)[::2] for operand in operands))


def assert_close(got, expected, operands, most_error=MOST_ERROR, signed_zeros=True):
    """Finite parts are close, others are the same. Zeros have the same sign, unless NaN is about."""
    got, expected = (torch.view_as_real(z.cpu().to(z.dtype.to_complex())) for z in (got, expected))
    info = torch.finfo(got.dtype)
    size = expected.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True)
    right = (got - expected).abs() <= size * info.eps * torch.as_tensor(most_error).reshape(-1, 1) + info.tiny
    right |= (got == expected) | (got.isnan() & expected.isnan())
    unsigned = sum(~z.isfinite() for z in operands).bool() | expected.isnan().any(-1)
    right &= (
        (got.signbit() == expected.signbit())
        | (expected != 0)
        | unsigned[:, None]
        | ~torch.as_tensor(signed_zeros).reshape(-1, 1)
    )
    wrong = (~right.all(-1)).nonzero()[:, 0].tolist()
    cases = [
        f"{[z[i].item() for z in operands]}: {got[i].tolist()}, not {expected[i].tolist()}" for i in wrong[:6]
    ]
    assert not wrong, "\n".join([f"{len(wrong)} differ", *cases])


def check_complex(function, *operands, **bound):
    assert_close(function(*(z.to("vk") for z in operands)), on_cpu(function, *operands), operands, **bound)


@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.once
def test_function(name, dtype):
    check_complex(getattr(torch, name), torch.cat([special_values(dtype), whole_plane(dtype)]))


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_acos(dtype):
    # The CPU's complex128 acos subtracts asin from pi / 2, which cancels near 1. Its acosh does not.
    points = torch.cat([special_values(dtype), whole_plane(dtype)])
    area = on_cpu(torch.acosh, points)
    expected = torch.complex(area.imag.abs(), area.real.copysign(-points.imag))
    assert_close(points.to("vk").acos(), expected, [points])


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_sgn(dtype):
    check_complex(torch.sgn, whole_plane(dtype))


@pytest.mark.parametrize("function", [torch.sqrt, torch.exp, torch.log])
def test_complex128_keeps_its_precision(function):
    check_complex(function, whole_plane(torch.complex128))


@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize("function", [torch.add, torch.sub, torch.mul, torch.div])
def test_arithmetic(function, dtype):
    values = torch.cat([grid([0.0, 1.5, math.inf, math.nan], dtype), sample(40, dtype=dtype)])
    check_complex(function, *torch.cartesian_prod(values, values).unbind(1))


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_division_neither_overflows_nor_underflows_on_the_way(dtype):
    scales = torch.tensor(
        [torch.finfo(dtype).max / 64, torch.finfo(dtype).tiny * 2**30], dtype=dtype.to_real()
    )
    check_complex(torch.div, *(sample(2, 100, 1, dtype=dtype) * scales).flatten(1))


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_pow(dtype):
    values = torch.cat([grid([0.0, 1, 2.5, math.inf, math.nan], dtype), sample(40, dtype=dtype)])
    base, exponent = torch.cartesian_prod(values, values).unbind(1)
    # The rounding of exponent * log(base) is magnified by its size, on the CPU too. With a
    # base of zero, the sign of a zero result is that of a NaN in that product.
    magnified = 1 + (exponent * base.log()).abs().nan_to_num(0, 0)
    check_complex(torch.pow, base, exponent, most_error=MOST_ERROR * magnified, signed_zeros=base != 0)


AT_THE_ENDS = {
    "div": torch.div,
    "real over complex": lambda a, b: a.real / b,
    "reciprocal": lambda a, b: b.reciprocal(),
    "addcdiv": lambda a, b: torch.addcdiv(a * 0, a, b),
    "sgn": lambda a, b: b.sgn(),
    "abs": lambda a, b: b.abs(),
    "angle": lambda a, b: b.angle(),
    "sqrt": lambda a, b: b.sqrt(),
    "rsqrt": lambda a, b: b.rsqrt(),
    "log": lambda a, b: b.log(),
    "log1p": lambda a, b: b.log1p(),
    "asinh": lambda a, b: b.asinh(),
    "atan": lambda a, b: b.atan(),
    "power": lambda a, b: b**-1,
}


@pytest.mark.parametrize("name", AT_THE_ENDS)
def test_single_precision_at_the_ends_of_its_range(name):
    limits = torch.finfo(torch.float32)
    sizes = torch.tensor([4 * limits.tiny, 1e-30, 1.5, 3e30, 6e37, 1e38, 0.99 * limits.max])
    numbers = (sizes[:, None] * torch.tensor([1, 1j, 1 + 1j, -0.3 + 1j, 1 - 0.4j])).flatten()
    a, b = torch.meshgrid(numbers, numbers, indexing="ij")
    expected = AT_THE_ENDS[name](a.cdouble(), b.cdouble())
    error = (AT_THE_ENDS[name](a.to("vk"), b.to("vk")).cpu() - expected).abs()
    # A part of the result may be flushed, and the result itself must fit.
    fits = expected.abs() < limits.max
    assert (error <= 8 * limits.eps * expected.abs() + 1.5 * limits.tiny)[fits].all()


def test_double_precision_quotients_at_the_ends_of_the_range():
    directions = torch.tensor([1, 1 + 1j, -0.3 + 1j], dtype=torch.complex128)
    for size in (2.0**1023, 2.0**-1020):
        numbers = (directions * size).to("vk")
        assert_same(numbers[:, None] / numbers, directions[:, None] / directions)
        assert_same(numbers.sgn(), directions.sgn())


def test_logaddexp_of_two_infinite_terms_points_between_them():
    a, b = (torch.tensor([complex(torch.inf, angle)], device="vk") for angle in (0.25, 1.0))
    assert_same(torch.view_as_real(torch.logaddexp(a, b)), torch.tensor([[torch.inf, 0.625]]))
