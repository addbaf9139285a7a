"""Reductions, scans, and tensors made from their positions."""

import pytest
import torch
from support import assert_same, check, sample

NAN, INF = float("nan"), float("inf")


@pytest.mark.core
def test_variance_with_a_large_offset(every_plan):
    check(lambda x: torch.var_mean(x, 1), sample(3, 1500) + 3e6)


def test_float64_variance_does_not_feel_an_offset():
    steps = sample(300, dtype=torch.int64).double()
    assert_same((steps + 2.0**50).to("vk").var(), steps.var())


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_deviation_whose_square_leaves_float32(scale):
    check(lambda x: x.std(1), sample(3, 40) * scale, rtol=1e-6, atol=0)


def test_variance_of_equal_elements_is_zero():
    assert torch.full((3, 777), 1.1e10, device="vk").var(1).tolist() == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.complex64])
def test_deviation_in_other_dtypes(dtype):
    check(lambda x: torch.std_mean(x, (0, 2), correction=0, keepdim=True), sample(4, 3, 5, dtype=dtype))


@pytest.mark.parametrize("shape", [(2, 0), (2, 1)])
def test_variance_without_freedom_warns(shape):
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert torch.ones(shape, device="vk").var(1).cpu().isnan().all()


def test_sums_and_counts_around_nan():
    x = torch.tensor([[1, NAN, 0], [-0.0, INF, 1e-42]])
    check(lambda x: (x.nansum(1), x.count_nonzero(0), x.count_nonzero(), x[:, 1:].trace()), x)


@pytest.mark.parametrize("order", [0, 1, 2, -INF, 2.5])
def test_norm(order):
    check(lambda x: torch.ops.aten.norm(x, order, [0]), sample(6, 5).t())


def test_renorm():
    check(lambda x: x.renorm(2, 0, 2.0), sample(6, 5))


def test_hash():
    check(lambda x: torch.hash_tensor(x, 1).view(torch.int64), sample(3, 9))


def test_running_extremes_take_the_last_tie_and_keep_nan(every_plan):
    x = sample(2, 700).round()
    x[1, [300, 600]] = NAN
    check(lambda x: x.cummax(1), x)


def test_a_running_product_stays_zero_or_infinite(every_plan):
    x = torch.tensor([[-9.0], [0.1], [9.0]]).repeat(1, 900)
    x[:, 0] = torch.tensor([0, INF, 0])
    x[2, 700] = INF
    check(lambda x: x.cumprod(1), x, exact=True)


def test_a_running_product_returns_from_beyond_float32():
    check(
        lambda x: x.cumprod(0), torch.tensor([2.0**100] * 2 + [0.5] * 300 + [2.0**-90, 2.0**127]), exact=True
    )


def test_logcumsumexp_over_a_wide_range():
    x = sample(3, 700) * 200
    x[1, :400] = -INF
    x[2, 500:502] = INF
    check(lambda x: x.logcumsumexp(1), x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32])
def test_linspace_rounds_as_the_cpu(dtype):
    made = [torch.linspace(-3.3, 70.1, 101, dtype=dtype, device=device) for device in ("vk", "cpu")]
    assert_same(*made, rtol=2e-7, atol=1e-5)  # the CPU fuses a multiply and an add only where it has FMA


def test_whole_powers_in_logspace_are_exact():
    assert torch.logspace(0, 15, 16, dtype=torch.int64, device="vk").tolist() == [10**i for i in range(16)]


@pytest.mark.parametrize("indices", [torch.tril_indices, torch.triu_indices])
def test_triangle_indices(indices):
    for arguments in [(5, 3, 0), (3, 6, 2), (6, 4, -2), (4, 4, 9), (4, 4, -9), (0, 3, 0)]:
        assert_same(indices(*arguments, device="vk"), indices(*arguments))
