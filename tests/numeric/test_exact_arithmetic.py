"""Operations that IEEE 754 defines exactly give the host's bits.

TORCH_VK_TEST_CASES sets the number of random cases for each emulated float64 operation and conversion.
"""

import math
import os

import numpy as np
import pytest
import torch
from bit_patterns import BATCH, Sampler, all_pairs, assert_same_bits, edges

CASES = int(float(os.environ.get("TORCH_VK_TEST_CASES", "1e7")))
BOTH_WIDTHS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def batches(dtype, cases):
    yield all_pairs(edges(dtype))
    sampler = Sampler(seed=0)
    for _ in range(math.ceil(cases / BATCH)):
        yield sampler.pair(dtype)


def may_flush(dtype):
    """Only a driver that is trusted without the self-check may flush float64."""
    return dtype == torch.float32 or os.environ.get("TORCH_VK_SELF_CHECK") == "0"


def check_bits(function, reference, *operands, flushes=False):
    with np.errstate(all="ignore"):
        expected = torch.from_numpy(reference(*(operand.numpy() for operand in operands)))
    normal = None
    if flushes:
        tiny = torch.finfo(expected.dtype).tiny
        normal = torch.stack([(x == 0) | ~(x.abs() <= tiny) for x in (*operands, expected)]).all(0)
    assert_same_bits(function(*(operand.to("vk") for operand in operands)), expected, *operands, where=normal)


def count_for(dtype):
    """Native arithmetic is the driver's work, so one batch is enough for it."""
    emulated = "float64" in torch.vk.get_device_capability()["emulated"]
    return CASES if dtype == torch.float64 and emulated else BATCH


@BOTH_WIDTHS
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_arithmetic(name, dtype):
    for a, b in batches(dtype, count_for(dtype)):
        check_bits(getattr(torch, name), getattr(np, name), a, b, flushes=may_flush(dtype))


@BOTH_WIDTHS
def test_sqrt(dtype):
    flushes = dtype == torch.float64 and may_flush(dtype)
    for index, (a, b) in enumerate(batches(dtype, count_for(dtype))):
        # Roots of rounded squares lie closest to a representable number.
        check_bits(torch.sqrt, np.sqrt, (a, a.abs(), b * b)[min(index, 1 + index % 2)], flushes=flushes)


def host_fma(a, b, c):
    """math.fma raises where IEEE 754 only signals."""

    def one(x, y, z):
        try:
            return math.fma(x, y, z)
        except OverflowError:
            return math.copysign(math.inf, x * (y / 4) + z / 4)
        except ValueError:
            return math.nan

    return np.fromiter(map(one, a.tolist(), b.tolist(), c.tolist()), float, len(a))


@pytest.mark.skipif(not hasattr(math, "fma"), reason="the reference, math.fma, came with Python 3.13")
def test_fma():
    def fma(a, b, c):
        return torch.addcmul(c, a, b)

    flushes = may_flush(torch.float64)
    few = edges(torch.float64)[::7]
    check_bits(fma, host_fma, *torch.cartesian_prod(few, few, few).T.contiguous(), flushes=flushes)
    sampler = Sampler(seed=0)
    for index in range(math.ceil(count_for(torch.float64) / BATCH)):
        a, b = sampler.floats(torch.float64)
        unrelated = sampler.floats(torch.float64)[0]
        # Addends that cancel the product, that overlap it in part, and that have nothing to do with it.
        c = (-(a * b), a * b * (unrelated.frexp()[0] * 2.0 ** (index * 37 % 221 - 110)), unrelated)[index % 3]
        check_bits(fma, host_fma, a, b, c, flushes=flushes)


@pytest.mark.parametrize("source", [torch.float32, torch.int64, torch.uint64, torch.int32])
def test_conversion_to_float64(source):
    for a, _ in batches(source, count_for(torch.float64)):
        check_bits(lambda x: x.double(), lambda x: x.astype(np.float64), a)


def test_conversion_from_float64_to_float32():
    for a, _ in batches(torch.float64, count_for(torch.float64)):
        check_bits(lambda x: x.float(), lambda x: x.astype(np.float32), a)


@pytest.mark.parametrize("source", [torch.int64, torch.uint64, torch.int32, torch.uint32])
@pytest.mark.core
def test_conversion_to_float32(source):
    for a, _ in batches(source, BATCH):
        check_bits(lambda x: x.float(), lambda x: x.astype(np.float32), a)


@BOTH_WIDTHS
@pytest.mark.parametrize("target", [torch.int64, torch.int32])
def test_truncation(target, dtype):
    lowest = torch.iinfo(target).min
    for a, _ in batches(dtype, count_for(dtype)):
        assert_same_bits(a.to("vk").to(target), a.where(a.abs() < -float(lowest), lowest).to(target), a)


@BOTH_WIDTHS
@pytest.mark.parametrize("name", ["fmod", "nextafter", "copysign", "less", "less_equal", "not_equal"])
def test_exact_function_of_two(name, dtype):
    for a, b in batches(dtype, BATCH):
        check_bits(getattr(torch, name), getattr(np, name), a, b)


@BOTH_WIDTHS
@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "round", "abs", "negative", "signbit", "isnan"])
def test_exact_function_of_one(name, dtype):
    for a, _ in batches(dtype, BATCH):
        check_bits(getattr(torch, name), getattr(np, name), a)


@BOTH_WIDTHS
@pytest.mark.parametrize("function", [torch.maximum, torch.minimum])
def test_extremes_keep_subnormals_and_nan(function, dtype):
    for a, b in batches(dtype, BATCH):
        assert_same_bits(function(a.to("vk"), b.to("vk")), function(a, b), a, b, where=(a != 0) | (b != 0))


@BOTH_WIDTHS
def test_frexp(dtype):
    for a, _ in batches(dtype, BATCH):
        for part in (0, 1):
            check_bits(lambda x, part=part: x.frexp()[part], lambda x, part=part: np.frexp(x)[part], a)


@BOTH_WIDTHS
@pytest.mark.skipif(torch.__version__ < "2.12", reason="ldexp was a product with a power of two")
def test_ldexp(dtype):
    for a, _ in batches(dtype, BATCH):
        powers = torch.arange(len(a), dtype=torch.int32) % 4401 - 2200
        check_bits(torch.ldexp, np.ldexp, a, powers // (1 if dtype == torch.float64 else 7))


@BOTH_WIDTHS
@pytest.mark.core
@pytest.mark.parametrize("name", ["add", "multiply", "divide"])
def test_arithmetic_at_the_edges(name, dtype):
    check_bits(getattr(torch, name), getattr(np, name), *all_pairs(edges(dtype)), flushes=may_flush(dtype))


@BOTH_WIDTHS
def test_powers_are_exact_where_the_result_is_representable(dtype):
    base, exponent = torch.cartesian_prod(torch.arange(-40, 41), torch.arange(11)).T
    power = base**exponent
    base, exponent, power = (x[power.abs() < 2**24].to(dtype) for x in (base, exponent, power))
    assert_same_bits(base.to("vk") ** exponent.to("vk"), power, base, exponent)
