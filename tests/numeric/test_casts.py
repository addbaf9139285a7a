"""Casts between all dtypes, and the dtypes that are only stored."""

import math

import pytest
import torch
from bit_patterns import Sampler, assert_same_bits, edges, every_value
from support import DTYPES

FLOAT8 = [getattr(torch, f"float8_{name}") for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")]
STORED_ONLY = [torch.uint16, torch.uint32, torch.uint64, torch.complex32, *FLOAT8]
EVERY_DTYPE = DTYPES + STORED_ONLY

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")


def is_inexact(dtype):
    return dtype.is_floating_point or dtype.is_complex


def defined(values, target):
    """Where C++ defines the CPU's cast. Narrow integers wrap, since it goes through a wider one."""
    if not is_inexact(values.dtype) or is_inexact(target) or target == torch.bool:
        return None
    real = values.to(torch.complex128).real
    low, high = (-(2**31), 2**31) if target in (torch.int8, torch.int16, torch.int32) else (-(2**63), 2**63)
    if target in (torch.uint16, torch.uint32, torch.uint64):
        low, high = -1, torch.iinfo(target).max + 1
    return (real > float(low)) & (real < float(high))


def check_casts(values):
    on_device = values.to("vk")
    for target in EVERY_DTYPE:
        assert_same_bits(on_device.to(target), values.to(target), values, where=defined(values, target))


@pytest.mark.parametrize("source", [dtype for dtype in EVERY_DTYPE if dtype.itemsize <= 2])
def test_every_narrow_value_to_every_dtype(source):
    check_casts(every_value(source))


def beside_every_half_tie():
    """Each float32 with 11 significant bits or fewer, the ties between those, and their neighbours."""
    return (
        ((torch.arange(1 << 20) << 12)[:, None] + torch.tensor([-1, 0, 1]))
        .flatten()
        .int()
        .view(torch.float32)
    )


@pytest.mark.parametrize("target", [torch.float16, torch.bfloat16, *FLOAT8])
def test_float32_rounds_to_nearest_even(target):
    values = beside_every_half_tie()
    assert_same_bits(values.to("vk").to(target), values.to(target), values)


@pytest.mark.slow
@pytest.mark.parametrize("source", [dtype for dtype in EVERY_DTYPE if dtype.itemsize > 2])
def test_wide_values_to_every_dtype(source):
    if source == torch.complex32:
        return check_casts(every_value(torch.float16).view(source))
    part = source.to_real()
    check_casts(torch.cat([edges(part), Sampler(seed=0).pair(part)[0]]).view(source))


@pytest.mark.parametrize("source", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("target", "results"),
    [
        (torch.int64, [-(2**63)] * 4 + [-1]),
        (torch.int32, [-(2**31)] * 4 + [-1]),
        (torch.int16, [0, 0, 0, 0, -1]),
        (torch.uint8, [0, 0, 0, 0, 255]),
        (torch.uint32, [0, 0, 0, 0, 2**32 - 1]),
        (torch.uint64, [2**63, 0, 2**63, 0, 2**64 - 1]),
    ],
)
@pytest.mark.core
def test_undefined_casts_have_the_documented_result(source, target, results):
    values = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1.5], dtype=source)
    assert values.to("vk").to(target).tolist() == results


@pytest.mark.parametrize("dtype", STORED_ONLY)
def test_stored_only_dtypes_fill_and_copy(dtype):
    def program(device):
        table = torch.full((5, 7), 3, dtype=dtype, device=device)
        table[1::2, 1:6].fill_(64)
        table[2].zero_()
        return table.T.contiguous()

    assert_same_bits(program("vk"), program("cpu"))
    assert program("vk")[1, 1].item() == 64
