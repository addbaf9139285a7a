"""Integer operators are exact over all bits."""

import pytest
import torch
from bit_patterns import Sampler, all_pairs, assert_same_bits, edges

WIDTHS = [torch.int8, torch.int64]
WIDTHS += [pytest.param(dtype, marks=pytest.mark.slow) for dtype in (torch.uint8, torch.int16, torch.int32)]
pytestmark = pytest.mark.parametrize("dtype", WIDTHS)


def operands(dtype):
    return [
        torch.cat(parts) for parts in zip(all_pairs(edges(dtype)), Sampler(seed=0).pair(dtype), strict=True)
    ]


def check_bits(function, *tensors):
    assert_same_bits(function(*(tensor.to("vk") for tensor in tensors)), function(*tensors), *tensors)


def trunc_divide(a, b):
    return torch.div(a, b, rounding_mode="trunc")


@pytest.mark.parametrize("name", ["add", "sub", "mul", "bitwise_xor", "lt", "eq", "maximum"])
def test_wrapping_arithmetic_and_order(name, dtype):
    check_bits(getattr(torch, name), *operands(dtype))


@pytest.mark.parametrize(
    "function", [torch.floor_divide, trunc_divide, torch.remainder, torch.fmod, torch.gcd]
)
@pytest.mark.core
def test_division(function, dtype):
    a, b = operands(dtype)
    # The CPU traps on the lowest integer over -1.
    lowest = torch.iinfo(dtype).min
    check_bits(function, a.where((a != lowest) | (b != -1), 1), b.where((b != 0) & (b != lowest), 1))


def test_the_lowest_integer_over_minus_one_wraps(dtype):
    lowest = torch.iinfo(dtype).min
    a, b = torch.tensor([[lowest], [-1]]).to(dtype).to("vk")
    assert (trunc_divide(a, b).item(), (a // b).item(), (a % b).item()) == (lowest, lowest, 0)


@pytest.mark.parametrize("function", [torch.bitwise_left_shift, torch.bitwise_right_shift, torch.pow])
def test_shifts_and_powers(function, dtype):
    a, b = operands(dtype)
    counts = torch.arange(len(a)).remainder(71).sub(3).to(dtype)
    check_bits(function, torch.cat([a, a]), torch.cat([counts, b]))


@pytest.mark.parametrize("function", [torch.neg, torch.abs, torch.sign])
def test_sign(function, dtype):
    check_bits(function, edges(dtype))
