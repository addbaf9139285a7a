"""Matrix products: each kernel of the engine, and the accuracy of emulated float64."""

import math
from fractions import Fraction
from functools import partial

import pytest
import torch
from support import assert_as_accurate, assert_same, check, sample, slow_but, whole

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 130, 37), (37, 130, 2), (3, 5, 7), (19, 21, 23), (2, 70000, 2)]
    + [pytest.param(*shape, marks=slow) for shape in [(35, 2100, 33), (17, 0, 18)]],
)
def test_shapes_and_transposes(every_plan, rows, depth, columns):
    bias = whole(columns, seed=2)
    check(torch.addmm, bias, whole(rows, depth), whole(depth, columns, seed=1), exact=True)
    check(torch.addmm, bias, whole(depth, rows).T, whole(columns, depth, seed=1).T, exact=True)


@pytest.mark.core
@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.complex64]
)
def test_batches(dtype):
    check(torch.bmm, whole(3, 9, 11, dtype=dtype), whole(3, 11, 10, dtype=dtype, seed=1))


@pytest.mark.parametrize(
    "dtype",
    [torch.float16]
    + [
        pytest.param(d, marks=slow)
        for d in (torch.int8, torch.bfloat16, torch.float64, torch.complex128, torch.int64)
    ],
)
@pytest.mark.parametrize("transposed", slow_but([False, True], False))
def test_tiles_and_matrix_units(gpu_plan, dtype, transposed):
    factors = whole(2, 45, 70, dtype=dtype), whole(2, 70, 39, dtype=dtype, seed=1)
    check(torch.bmm, *(it.mT.contiguous().mT if transposed else it for it in factors))


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", [(2, 70, 65), (16, 260, 257)])
def test_large_tiles(gpu_plan, shape, dtype):
    batches, rows, columns = shape
    check(torch.bmm, whole(batches, rows, 19, dtype=dtype), whole(batches, 19, columns, dtype=dtype, seed=1))


def lying(form, rows, columns, dtype, seed):
    """A matrix in one of the layouts that the kernels tell apart."""
    make = partial(whole, dtype=dtype, seed=seed)
    return {
        "rows": lambda: make(rows, columns),
        "columns": lambda: make(columns, rows).T,
        "unaligned": lambda: make(rows, columns + 8)[:, 1:-7],
        "gaps": lambda: make(rows, columns, 2)[..., 1],
        "repeated": lambda: make(1, columns).expand(rows, columns),
    }[form]()


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float16, marks=slow)])
@pytest.mark.parametrize("rows", [pytest.param(1, marks=slow), 5, 136])
@pytest.mark.parametrize(
    ("left", "right"),
    [("rows", "columns"), ("columns", "rows"), ("unaligned", "gaps")]
    + [pytest.param(*pair, marks=slow) for pair in [("rows", "rows"), ("repeated", "unaligned")]],
)
def test_packed_loads_of_each_layout(gpu_plan, left, right, rows, dtype):
    check(torch.mm, lying(left, rows, 296, dtype, 0), lying(right, 296, 152, dtype, 1), exact=True)


@pytest.mark.parametrize("rows", [2, 40])
def test_packed_loads_with_wide_indices(configure, rows):
    configure(PLAN="gpu", wide_indices=True)
    check(torch.mm, whole(rows, 264), whole(48, 264, seed=1).T, exact=True)


@pytest.mark.parametrize("rows", [2, 40])
def test_packs_take_nothing_from_beyond_a_slice(gpu_plan, rows):
    left, right = torch.full((rows, 80), math.nan), torch.full((48, 80), math.nan)
    left[:, :75], right[:, :75] = whole(rows, 75), whole(48, 75, seed=1)
    check(torch.mm, left[:, :75], right[:, :75].T, exact=True)


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("depth", [4097, 40000])
def test_long_sums_of_one_sign(both_plans, rows, depth):
    assert_as_accurate(torch.mm, torch.full((rows, depth), 0.1), torch.ones(depth, 24), least=1e-5)


@pytest.fixture
def precision(gpu_plan):
    if not torch.vk.is_tf32_supported():
        pytest.skip("the device has no matrix units")
    yield torch.set_float32_matmul_precision
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", ["high", "medium"])
def test_lower_precision_keeps_ten_bits_and_the_range_of_float32(precision, name):
    left, right = sample(64, 72) * torch.logspace(-25, 25, 64)[:, None], sample(72, 64, seed=1) * 1e9
    left[5, 0], right[0] = 1e20, 0  # its row's other elements are too small for a half
    exact, size = left.double() @ right.double(), left.double().abs() @ right.double().abs()

    def error():
        return (((left.to("vk") @ right.to("vk")).cpu() - exact).abs() / size).max()

    assert error() < 2**-21
    precision(name)
    assert 2**-21 < error() < 2**-10


def test_padding_does_not_spread_infinity(every_plan):
    left, right = whole(19, 21), whole(21, 23, seed=1)
    left[-1, -1], right[-1, -1] = math.inf, math.inf
    check(torch.addmm, whole(23), left, right)


def test_int_mm():
    check(torch._int_mm, sample(17, 40, dtype=torch.int8), sample(40, 24, dtype=torch.int8, seed=1))
    with pytest.raises(RuntimeError, match="_int_mm: expected"):
        torch._int_mm(torch.ones(2, 2, device="vk"), torch.ones(2, 2, device="vk"))


@pytest.mark.parametrize("use_gelu", [False, True])
def test_addmm_activation(use_gelu):
    check(lambda *xs: torch._addmm_activation(*xs, use_gelu=use_gelu), sample(7), sample(5, 6), sample(6, 7))


def doubles(*shape, seed=0):
    return sample(*shape, dtype=torch.float64, seed=seed)


def spread(*shape, seed):
    return 10 ** (torch.rand(shape, generator=torch.Generator().manual_seed(seed)).double() * 300 - 150)


SIDE = 128  # the smallest cube that goes through residues
HARD_PRODUCTS = {
    "normal": lambda a, b: (a, b),
    "positive": lambda a, b: (a.abs(), b.abs()),
    "scaled_lines": lambda a, b: (a * spread(SIDE, 1, seed=2), b * spread(1, SIDE, seed=3)),
    "scaled_along_k": lambda a, b: (a * spread(1, SIDE, seed=2), b / spread(SIDE, 1, seed=2)),
    "scaled_elements": lambda a, b: (a * spread(SIDE, SIDE, seed=2), b * spread(SIDE, SIDE, seed=3)),
    "cancelling": lambda a, b: (a, torch.linalg.inv(a)),
    "triangular": lambda a, b: (a.triu(), b.triu()),
    "subnormal": lambda a, b: (a * 1e-310, b * 1e5),
}


@pytest.mark.parametrize("case", HARD_PRODUCTS)
def test_emulated_float64_is_as_accurate_as_the_cpu(case):
    if case == "subnormal" and "float64" not in torch.vk.get_device_capability()["emulated"]:
        pytest.skip("a driver that is trusted unchecked may flush subnormal numbers")
    left, right = HARD_PRODUCTS[case](doubles(SIDE, SIDE), doubles(SIDE, SIDE, seed=1))
    results = [(left.to("vk") @ right.to("vk")).cpu(), left @ right]
    errors = [0, 0]
    for place in range(96):
        i, j = place * 29 % SIDE, (place * 53 + place // 7) % SIDE
        terms = [
            Fraction(a) * Fraction(b) for a, b in zip(left[i].tolist(), right[:, j].tolist(), strict=True)
        ]
        exact, size = sum(terms), sum(map(abs, terms)) or 1
        for side, result in enumerate(results):
            errors[side] += float(abs(Fraction(result[i, j].item()) - exact) / size)
    assert errors[0] <= 2 * errors[1]


def test_float64_guard():
    left, right = doubles(SIDE, SIDE), doubles(SIDE, SIDE, seed=1)
    left[3, 5], left[4, 6], right[7, 8], left[9], right[:, 10] = math.inf, math.nan, -math.inf, 0, 1
    left[11] = 0
    left[11, :3] = torch.tensor([1e30, -1e30, 1])
    actual, expected = (left.to("vk") @ right.to("vk")).cpu(), left @ right
    assert actual[11, 10] == 1
    expected[11, 10] = 1
    assert_same(actual, expected)


def test_residues_give_whole_numbers_exactly():
    left, right = ((doubles(2, SIDE, SIDE, seed=seed) * 2**20).long() for seed in (0, 1))
    assert_same(left.double().to("vk") @ right.double().to("vk"), (left @ right).double(), exact=True)


@pytest.mark.parametrize("dtype", [torch.float64, pytest.param(torch.complex128, marks=slow)])
def test_residues_in_blocks(dtype):
    check(
        torch.mm, sample(65, 1100, dtype=dtype), sample(67, 1100, dtype=dtype, seed=1).mH, atol=1e-12, rtol=0
    )
    check(torch.mm, sample(1030, 64, dtype=dtype), sample(64, 65, dtype=dtype, seed=1))


@slow
@pytest.mark.parametrize(("batches", "depth"), [(1, 33001), (300, 64)])
def test_residues_keep_to_their_workspace(batches, depth):
    left, right = doubles(batches, 64, depth), doubles(batches, depth, 64, seed=1)
    moved = left.to("vk"), right.to("vk")
    torch.vk.reset_peak_memory_stats()
    product = torch.bmm(*moved)
    assert torch.vk.max_memory_allocated() - torch.vk.memory_allocated() < 250 * 2**20
    assert_same(product, left @ right, rtol=0, atol=1e-15 * depth)


@slow
def test_residues_on_matrix_units(gpu_plan):
    check(torch.addmm, doubles(130, seed=2), doubles(129, 131), doubles(131, 130, seed=1))


@pytest.mark.parametrize("rows", [1, 40], ids=["thin", "tiled"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_sum_ends_where_its_factors_do(rows, dtype, gpu_plan):
    x, w = whole(rows, 1088, dtype=dtype), whole(96, 1088, dtype=dtype, seed=1)
    for depth in range(1024, 1064, 4):
        check(lambda x, w, depth=depth: x[:, :depth] @ w[:, :depth].T, x, w, exact=True)
