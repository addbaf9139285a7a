"""Where the CPU's elementwise operators round, and what they make of special values."""

import math

import pytest
import torch
from support import check, sample

pytestmark = pytest.mark.once

HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
SPECIAL = torch.tensor([0.0, -0.0, 0.1, -0.1, 1, -1, 2.5, -7, math.inf, -math.inf, math.nan])


@HALVES
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 0.1,
        lambda x: x * 0.1,
        lambda x: x / 0.1,
        lambda x: x.add(x.flip(0), alpha=0.3),
        lambda x: x.div(0.1, rounding_mode="trunc"),
        lambda x: x.div(x.flip(0), rounding_mode="trunc"),
        lambda x: x.nextafter(x.flip(0)),
        lambda x: x.clamp(-0.1, 0.3),
        lambda x: x == 0.1,
    ],
)
def test_half_types_round_where_the_cpu_does(function, dtype):
    # 128 elements, so that none is left to the CPU's scalar loop, which rounds more often.
    check(function, torch.cat([SPECIAL, sample(128 - len(SPECIAL))]).to(dtype), exact=True)


@HALVES
def test_logit_rounds_its_margin(dtype):
    check(lambda x: x.logit(1e-6), torch.linspace(0, 1, 64).to(dtype))


@pytest.mark.parametrize(
    "function", [lambda x: x**1e5, lambda x: x.clamp(max=1e5), lambda x: x.add(x, alpha=1e5)]
)
def test_numbers_that_overflow_float16_are_refused(function):
    for device in ("cpu", "vk"):
        with pytest.raises(RuntimeError, match="without overflow"):
            function(torch.ones(2, dtype=torch.float16, device=device))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("exponent", [0.5, -0.5, -1, 1.5])
def test_power_of_special_values(exponent, dtype):
    check(lambda x: x**exponent, SPECIAL.to(dtype))


def test_a_float32_power_takes_an_exponent_beyond_its_range():
    check(lambda x: (x**1e39, x**-1e39), SPECIAL, exact=True)


def test_complex_logaddexp_of_two_logarithms_of_zero():
    logs = torch.tensor([complex(-math.inf, 1), complex(-math.inf, 2)])
    check(lambda z: torch.view_as_real(z.logaddexp(z.flip(0))), logs, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("function", [torch.floor_divide, torch.remainder])
def test_python_division_of_special_values(function, dtype):
    check(function, SPECIAL.to(dtype)[:, None], SPECIAL.to(dtype), exact=True)


@pytest.mark.parametrize(
    "function", [torch.logaddexp, torch.logaddexp2, torch.xlogy, torch.fmax, torch.heaviside]
)
def test_pairs_of_special_values(function):
    check(function, SPECIAL[:, None], SPECIAL)


@pytest.mark.parametrize(
    ("dtype", "scalars"),
    [(torch.int64, {"beta": 0.5}), (torch.int8, {"alpha": 0.5}), (torch.float32, {"beta": True})],
)
def test_addr_refuses_scalars_of_another_kind(dtype, scalars):
    vector = torch.ones(2, dtype=dtype, device="vk")
    with pytest.raises(RuntimeError, match=next(iter(scalars))):
        torch.addr(vector, vector, vector, **scalars)
