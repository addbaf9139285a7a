"""torch.special against the CPU. test_accuracy.py holds the same functions to mpmath, more tightly."""

import math

import pytest
import torch
from support import check, sample, submissions_of
from torch import special

# Each kernel takes up to a second to compile, so the quick run has one width of each.
quick_float64 = pytest.mark.parametrize(
    "dtype", [pytest.param(torch.float32, marks=pytest.mark.slow), torch.float64], ids=str
)
quick_float32 = pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)], ids=str
)

EDGES = [0.0, -0.0, 0.25, 1, -1, 2, -2.5, math.inf, -math.inf, math.nan]

DIFFERENTIABLE = ["entr", "erfcx", "ndtri", "log_ndtr", "i0", "i0e", "i1", "i1e"]
MODIFIED_BESSEL = [f"modified_bessel_{name}" for name in ("i0", "i1", "k0", "k1")]
SCALED_BESSEL = ["scaled_modified_bessel_k0", "scaled_modified_bessel_k1"]
OSCILLATING = ["bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "airy_ai"]
CHEBYSHEV = [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
RECURRENT = [
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
]


def spread(dtype, scale=3):
    return torch.cat([sample(60, dtype=dtype) * scale, torch.tensor(EDGES, dtype=dtype)])


def grid(first, second):
    return torch.cartesian_prod(first, second).T.contiguous()


@quick_float64
@pytest.mark.parametrize("name", [*DIFFERENTIABLE, *MODIFIED_BESSEL, *SCALED_BESSEL, "spherical_bessel_j0"])
def test_functions_of_one_argument(name, dtype):
    check(getattr(special, name), spread(dtype))


@quick_float64
@pytest.mark.parametrize("name", OSCILLATING)
def test_oscillating_functions(name, dtype):
    # The CPU's own error is of this size, in float64 too.
    check(getattr(special, name), spread(dtype), rtol=2e-6, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    check(getattr(special, name), sample(20).sigmoid(), grad=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int64, torch.bool], ids=str)
def test_narrow_and_integer_inputs(dtype):
    check(special.i1, sample(20, dtype=dtype))


@quick_float64
@pytest.mark.parametrize("name", ["xlog1py", "gammainc", "gammaincc"])
def test_functions_of_two_arguments(name, dtype):
    check(getattr(special, name), *grid(spread(dtype), spread(dtype, 5)))


@quick_float64
def test_zeta(dtype):
    exponents = torch.tensor([-1, 0.5, 1, 1.01, 2, 3, 4.5, 11, math.nan], dtype=dtype)
    offsets = spread(dtype)
    check(special.zeta, *grid(exponents, offsets[offsets != math.inf]))


@quick_float64
@pytest.mark.parametrize("order", [0, 1, 2, 5])
def test_polygamma(order, dtype):
    # The CPU's trigamma stops its series at 1e-9.
    tolerance = {"rtol": 1e-8, "atol": 0} if order == 1 and dtype == torch.float64 else {}
    check(lambda x: torch.polygamma(order, x), spread(dtype)[:-3], **tolerance)


def test_in_place_and_out_forms():
    x = sample(9).abs() + 2
    check(lambda x: x.polygamma_(2).i0_(), x)
    check(lambda x, out: torch.mvlgamma(x, 3, out=out), x, torch.empty(9))


@quick_float64
@pytest.mark.parametrize(("length", "periodic", "beta"), [(1, True, 12), (16, True, 12), (33, False, -2.5)])
def test_kaiser_window(length, periodic, beta, dtype):
    check(
        lambda like: torch.kaiser_window(length, periodic, beta, dtype=dtype, device=like.device), sample(1)
    )


@quick_float32
@pytest.mark.parametrize("name", [*CHEBYSHEV, *RECURRENT])
def test_orthogonal_polynomials(name, dtype):
    degrees = torch.tensor([-2, -0.5, 0, 1, 2, 3.7, 6, 9, 12, 25], dtype=dtype)
    # Near the ends of the interval, the closed forms magnify the rounding of acos(x).
    bound = 2000 * torch.finfo(dtype).eps
    check(getattr(special, name), *grid(spread(dtype, 1), degrees), rtol=bound, atol=bound)


@pytest.mark.parametrize("name", ["chebyshev_polynomial_u", *RECURRENT])
def test_a_huge_degree_ends_in_overflow(name):
    check(getattr(special, name), torch.tensor([-3.0, -7.5]), torch.tensor([1e6, 1e9]))


def test_a_recurrence_too_long_for_one_thread_is_refused():
    with pytest.raises(RuntimeError, match="degree is above"):
        special.legendre_polynomial_p(torch.tensor([0.5], device="vk"), 2**21).cpu()


@pytest.mark.slow
def test_incomplete_gamma_of_huge_shapes():
    shapes = torch.tensor([1e5, 1e8, 1e12], dtype=torch.float64)[:, None]
    points = shapes + shapes.sqrt() * torch.tensor([-2, -0.5, 0, 1, 3])
    check(special.gammainc, shapes, torch.cat([points, shapes / 2, shapes * 2], 1), rtol=1e-8, atol=0)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_high_degree_is_cut_into_several_submissions(on_device):
    x = torch.linspace(-0.9, 0.9, 1 << 10).to("vk")
    # The host cannot know that a degree on the device is low.
    degree = torch.tensor(5, device="vk") if on_device else 1 << 15
    assert submissions_of(torch.special.legendre_polynomial_p, x, degree) > 1
