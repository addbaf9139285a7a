"""Errors against mpmath, and special values against the CPU."""

import math

import pytest
import torch
from accuracy_cases import CASES, ELEMENTARY, SPECIAL, Trial
from support import assert_same

DTYPES = [torch.float32, torch.float64]
both_widths = pytest.mark.parametrize("dtype", DTYPES, ids=str)

# The functions beyond the elementary ones compute float32 through float64.
TRIALS = [pytest.param(name, dtype, marks=pytest.mark.core) for name in ELEMENTARY for dtype in DTYPES]
TRIALS += [
    pytest.param(name, dtype, marks=[pytest.mark.slow] * (dtype == torch.float32 or "gammainc" in name))
    for name in SPECIAL
    for dtype in DTYPES
]


@pytest.mark.parametrize(("name", "dtype"), TRIALS, ids=str)
def test_error_is_within_its_bound(name, dtype):
    emulated = "float64" in torch.vk.get_device_capability()["emulated"]
    error, arguments = Trial(name, dtype, 100 if name in ELEMENTARY else 20).worst("vk")
    assert error <= CASES[name].bound(dtype, emulated), f"at {arguments}"


def landmarks(dtype):
    info = torch.finfo(dtype)
    sizes = [
        0,
        4 * info.tiny * info.eps,
        info.tiny,
        1e-20,
        0.5,
        1,
        2,
        3,
        2000,
        2 / info.eps - 1,
        2 / info.eps,
    ]
    sizes = torch.tensor([*sizes, info.max, math.inf, math.nan], dtype=dtype)
    return torch.cat([sizes, -sizes])


@pytest.mark.core
@both_widths
@pytest.mark.parametrize("name", ELEMENTARY)
def test_special_values_are_the_cpus(name, dtype):
    values = landmarks(dtype)
    grid = (
        torch.cartesian_prod(values, values).T.contiguous()
        if name in ("pow", "atan2", "hypot")
        else values[None]
    )
    actual, expected = CASES[name].function(*grid.to("vk")).cpu(), CASES[name].function(*grid)
    special = (expected == 0) | ~expected.isfinite()
    assert_same(actual[special], expected[special], exact=True)
    info = torch.finfo(dtype)
    assert_same(actual, expected, rtol=16 * info.eps, atol=info.eps if name == "digamma" else info.tiny)


@pytest.mark.core
@both_widths
def test_representable_results_are_exact(dtype):
    def on_device(function, *arguments):
        return function(*(torch.tensor(values, dtype=dtype, device="vk") for values in arguments)).tolist()

    counts = list(range(-120, 121))
    twos = [2.0**count for count in counts]
    decades = list(range(11 if dtype == torch.float32 else 23))
    tens = [float(10**count) for count in decades]
    assert on_device(torch.exp2, counts) == twos
    assert on_device(torch.log2, twos) == counts
    assert on_device(torch.log10, tens) == decades
    assert on_device(torch.pow, [2] * len(counts), counts) == twos
    assert on_device(torch.pow, [10] * len(decades), decades) == tens
    assert on_device(torch.pow, [-3, 7, 81, 0.25], [5, 8, 0.25, -1.5]) == [-243, 7**8, 3, 8]
    assert on_device(torch.hypot, [3, 5, 20 * 2.0**100], [4, -12, 21 * 2.0**100]) == [5, 13, 29 * 2.0**100]
