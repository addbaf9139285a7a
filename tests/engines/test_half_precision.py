"""float16 and bfloat16 on the hardware that is made for them. test_stand_ins.py runs these again."""

import math
from functools import partial
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from support import assert_as_accurate, assert_same, check, kernels_of, sample, slow_but, whole
from torch.nn.functional import scaled_dot_product_attention as attend

pytestmark = [pytest.mark.usefixtures("gpu_plan"), pytest.mark.filterwarnings("error:.*failed its check")]
slow = pytest.mark.slow
F16, BF16 = torch.float16, torch.bfloat16
HALVES = pytest.mark.parametrize("dtype", [F16, BF16], ids=["float16", "bfloat16"])


@pytest.fixture
def matrix_units(gpu_plan):
    if "float16" not in torch.vk.get_device_capability()["matrix_units"]:
        pytest.skip("the device has no matrix units")


def spread(*shape, along, seed=0):
    """Normal numbers, scaled from 1e-30 to 1e30 along some dims."""
    sizes = [size if dim - len(shape) in along else 1 for dim, size in enumerate(shape)]
    powers = torch.rand(sizes, generator=torch.Generator().manual_seed(seed), dtype=torch.float64) * 60 - 30
    return (sample(*shape, dtype=torch.float64, seed=seed) * 10**powers).to(BF16)


def assert_each_is_accurate(actual, exact, magnitude, rounding=2**-8):
    """Each result is rounded once, from a sum that erred by little beside its terms' magnitudes."""
    in_range = (magnitude < 1e38) & (magnitude > 1e-34)
    assert in_range.float().mean() > 0.25
    error = (actual.cpu().double() - exact).abs()
    assert (error <= 2**-8 * exact.abs() + rounding * magnitude)[in_range].all()


@pytest.mark.parametrize(
    ("dtype", "transposed"), slow_but(product([F16, BF16], [False, True]), (F16, True), (BF16, False))
)
def test_products(dtype, transposed):
    left, right, bias = (
        sample(70, 200, dtype=dtype),
        sample(200, 52, dtype=dtype, seed=1),
        whole(52, dtype=dtype),
    )
    if transposed:
        left, right = left.T.contiguous().T, right.T.contiguous().T
    assert_as_accurate(torch.addmm, bias, left, right)


@slow
def test_bfloat16_reaches_the_units(matrix_units):
    x = sample(1, 8, 40, 32, dtype=BF16)
    assert "bfloat16" in torch.vk.get_device_capability()["matrix_units"]
    for function in (
        lambda x: x @ x.mT,
        lambda x: F.conv2d(x, x.view(40, 8, 4, 8)),
        lambda x: attend(x, x, x),
    ):
        assert any("on_units" in name for name in kernels_of(function, x))


@pytest.mark.parametrize(
    ("left", "right"),
    [((-2,), (-1,)), ((-1,), ()), ((-2, -1), (-2, -1))],
    ids=["by lines", "along k", "each"],
)
def test_products_keep_the_range_of_bfloat16(left, right):
    a, b = spread(40, 72, along=left), spread(72, 48, along=right, seed=1)
    if left == (-1,):  # so that every term counts
        b = (sample(72, 48, seed=1) / a.double().abs().mean(0)[:, None]).to(BF16)
    if left == right:
        b = (b.double() * 1e-25).to(BF16).where(b.abs() > 1e-10, 0)
    exact, magnitude = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    assert_each_is_accurate(a.to("vk") @ b.to("vk"), exact, magnitude, rounding=2**-10)


def test_a_result_that_is_done_again_takes_its_epilogue_once():
    a, b = whole(40, 4200, dtype=BF16) * 2**-60, whole(4200, 48, dtype=BF16, seed=1) * 2**60
    a[::3, 0], b[0] = 1e20, 0
    check(lambda old, a, b: old.addmm_(a, b), whole(40, 48, dtype=BF16) * 64, a, b, rtol=2**-7, atol=0.01)


def test_infinities_and_nan_reach_the_results_that_they_do_on_the_cpu():
    a, b = whole(40, 72, dtype=BF16), whole(72, 48, dtype=BF16, seed=1)
    a[1, 5], a[2, 6], a[3], a[4, 7], a[4, 8] = math.inf, math.nan, 0, 1e-30, 1e30
    b[7, 9], b[5, 10] = -math.inf, 1e-30
    expected = (a.double() @ b.double()).to(BF16)
    assert_same(a.to("vk") @ b.to("vk"), expected, rtol=2**-7, atol=0.01)


@slow
@pytest.mark.core
@HALVES
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolutions(dtype, layout):
    image, filters = sample(2, 16, 9, 10, dtype=dtype), sample(24, 16, 3, 3, dtype=dtype, seed=1)
    tensors = [it.to(memory_format=layout) for it in (image, filters)]
    assert_as_accurate(partial(F.conv2d, padding=1), *tensors, grad=True)


def test_convolutions_keep_the_range_of_bfloat16():
    image, filters = spread(2, 16, 9, 10, along=(-2, -1)), sample(40, 16, 3, 3, dtype=BF16, seed=1)
    convolve = partial(F.conv2d, padding=1)
    exact, magnitude = (
        convolve(image.double(), filters.double()),
        convolve(image.double().abs(), filters.double().abs()),
    )
    assert_each_is_accurate(convolve(image.to("vk"), filters.to("vk")), exact, magnitude, rounding=2**-10)


@slow
@pytest.mark.core
@pytest.mark.parametrize("rows", [12, 16, 27])
@pytest.mark.parametrize("transposed", [False, True])
def test_up_to_32_rows_read_the_matrix_once_and_nothing_else(rows, transposed):
    left, right = whole(rows, 520, dtype=BF16), whole(520, 72, dtype=BF16, seed=1)
    right = right.T.contiguous().T if transposed else right
    check(torch.mm, left, right, exact=True)
    assert ["thin_matmul" in name for name in kernels_of(torch.mm, left, right)] == [True]


@slow
@pytest.mark.core
@HALVES
@pytest.mark.parametrize("causal", [False, True])
def test_attention(dtype, causal):
    query, key, value = (
        sample(1, heads, length, 32, dtype=dtype, seed=seed)
        for seed, (heads, length) in enumerate([(4, 70), (2, 150), (2, 150)])
    )
    # Later keys outweigh earlier ones, so that sums change their scale.
    key = key * torch.linspace(0.1, 4, 150)[:, None].to(dtype)
    assert_as_accurate(partial(attend, is_causal=causal, enable_gqa=True), query, key, value, grad=True)


def weights_of(query, key):
    hidden = torch.ones(query.size(2), key.size(2), dtype=torch.bool).triu(1)
    return (query @ key.mT / math.sqrt(query.size(3))).masked_fill(hidden, -math.inf).softmax(-1)


def far_apart(case):
    query, key, value = (sample(1, 2, 70, 32, dtype=BF16, seed=seed) for seed in range(3))
    return {
        "queries against keys": lambda: (query * 1e30, key * 1e-30, value),
        "features against features": lambda: (
            (query * torch.logspace(-30, 30, 32)).to(BF16),
            (key * torch.logspace(30, -30, 32)).to(BF16),
            value,
        ),
        "values by key": lambda: (query, key, spread(1, 2, 70, 32, along=(-2,))),
        "each value": lambda: (query, key, spread(1, 2, 70, 32, along=(-2, -1))),
        "tiny weights alone": lambda: (query * 3, key * 3, torch.eye(70, 32, dtype=BF16).expand_as(value)),
    }[case]()


@pytest.mark.parametrize(
    "case",
    [
        "queries against keys",
        "features against features",
        "values by key",
        "each value",
        "tiny weights alone",
    ],
)
def test_attention_keeps_the_range_of_bfloat16(case):
    query, key, value = far_apart(case)
    weights = weights_of(query.double(), key.double())
    actual = attend(query.to("vk"), key.to("vk"), value.to("vk"), is_causal=True)
    assert_each_is_accurate(actual, weights @ value.double(), weights @ value.double().abs())


@slow
@pytest.mark.core
@pytest.mark.parametrize("along", [(-2,), (-1,)], ids=["by query", "by feature"])
def test_attentions_gradients_keep_the_range_of_bfloat16(along):
    tensors = [sample(1, 2, 70, 32, dtype=BF16, seed=seed) for seed in range(3)]
    grad = spread(1, 2, 70, 32, along=along, seed=3)
    moved = [it.to("vk").requires_grad_() for it in tensors]
    actual = torch.autograd.grad(attend(*moved, is_causal=True), moved, grad.to("vk"))

    query, key, value, grad = (it.double() for it in (*tensors, grad))
    weights = weights_of(query, key)
    shares, sizes = weights * (grad @ value.mT), weights * (grad.abs() @ value.abs().mT)
    of_scores = (shares - weights * shares.sum(-1, True)) / math.sqrt(32)
    sizes = (sizes + weights * sizes.sum(-1, True)) / math.sqrt(32)
    factors = [(of_scores, sizes, key), (of_scores.mT, sizes.mT, query), (weights.mT, weights.mT, grad)]
    for gradient, (left, size, right) in zip(actual, factors, strict=True):
        assert_each_is_accurate(gradient, left @ right, size @ right.abs(), rounding=2**-7)
