"""The generic engines, through one operator each, at sizes and layouts that reach all their paths."""

import pytest
import torch
from support import DTYPES, check, sample

pytestmark = pytest.mark.core

LAYOUTS = {
    "contiguous": lambda x: x,
    "tail": lambda x: x.flatten()[:-3],
    "misaligned": lambda x: x.flatten()[1:],
    "rows": lambda x: x[::2, :, :32],
    "permuted": lambda x: x.permute(2, 0, 1),
    "broadcast": lambda x: x[:, :1].expand(-1, 20, -1),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
def test_map_reads_and_writes_any_layout(layout, dtype):
    x, y = sample(16, 20, 48, dtype=dtype), sample(16, 20, 48, dtype=dtype, seed=1)
    check(lambda a, b: layout(a) + layout(b), x, y, exact=True)
    if layout is not LAYOUTS["broadcast"]:
        check(lambda a, b: layout(a).mul_(layout(b)), x, y, exact=True)


def test_map_packs_operands_of_different_widths(every_plan):
    x = sample(5003, dtype=torch.float64)
    check(lambda a, b, c: (a > b, a * b[0], b + c), x, x.flip(0).half(), x > 0, exact=True)


def test_map_handles_many_dims_and_spills_its_arguments(every_plan):
    x = sample(*[2] * 13, *[1] * 12)
    check(lambda a: a.permute(*reversed(range(25))) + a.view(*[1] * 12, *[2] * 13), x, exact=True)


@pytest.mark.parametrize("dims", [(0,), (2,), (0, 2), (1, 2), (0, 1, 2)])
def test_reduce_over_any_dims(dims, every_plan):
    x = sample(301, 3, 270, dtype=torch.int32)
    check(lambda a: (a.sum(dims), a.permute(2, 0, 1).sum(dims, keepdim=True)), x)


def test_reduce_keeps_the_first_of_equals_and_prefers_nan(every_plan):
    x = sample(3, 70_000).round()
    x[1, [50_000, 60_000]] = float("nan")
    check(lambda a: (a.argmax(), a.max(1), a.t().min(0), a.argmax(0)), x, exact=True)


def test_float32_sums_do_not_drift(every_plan):
    x = torch.full((1_000_003,), 0.1)
    assert x.to("vk").sum().item() == x.double().sum().float().item()
    check(torch.sum, torch.tensor([1.0, float("inf"), 2.0]), exact=True)


def test_reduce_of_nothing(every_plan):
    check(lambda a: (a.sum(0), a.sum(1), a.mean(), a.all(), a.any(), a.prod()), sample(0, 3), exact=True)


@pytest.mark.parametrize("shape", [(5, 1), (70, 51), (2, 5000)])
@pytest.mark.parametrize("dim", [0, 1])
def test_rows(shape, dim, every_plan):
    check(lambda a: a.softmax(dim), sample(*shape) * 5, grad=True)


@pytest.mark.parametrize("shape", [(1,), (70_001,), (3, 300, 5)])
def test_scan(shape, every_plan):
    x = sample(*shape, dtype=torch.int64) << 30
    check(lambda a: a.cumsum(a.dim() // 2), x)
    check(lambda a: a.cumsum(a.dim() // 2), sample(*shape))


@pytest.mark.parametrize("shape", [(0,), (), (9001,), (40, 3, 50)])
def test_compaction(shape, every_plan):
    x = sample(*shape)
    check(lambda a: (a.masked_select(a > 0.3), a.relu().nonzero()), x, exact=True)


@pytest.mark.parametrize(("shape", "dim"), [((), 0), ((33,), 0), ((3, 1000), 1), ((257, 3), 0)])
def test_sort_is_stable(shape, dim, every_plan):
    x = (sample(*shape) * 3).round().log()
    check(lambda a: (a.sort(dim=dim, stable=True), a.sort(dim=dim, stable=True, descending=True)), x)


@pytest.mark.parametrize("length", [50, 3000])
@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float64])
def test_scatter_with_repeats(length, dtype, every_plan):
    index = sample(2, length, dtype=torch.int64).abs() % 7
    target, source = sample(2, 9, dtype=dtype), sample(2, length, dtype=dtype, seed=1)
    check(lambda t, i, s: (t.scatter_add(1, i, s), t.scatter(1, i, s)), target, index, source)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (5, 0, 3), (33, 17, 65), (9, 5000, 10), (260, 20, 257)])
def test_matmul_shapes_and_transposes(m, k, n, every_plan):
    a, b = sample(m, k, dtype=torch.int8).float() // 8, sample(k, n, dtype=torch.int8, seed=1).float() // 8
    check(lambda x, y: (x @ y, y.t() @ x.t(), torch.addmm(y.sum(0), x, y, beta=2, alpha=3)), a, b)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_matmul_in_every_number_type(dtype):
    a, b = sample(2, 19, 21, dtype=dtype), sample(2, 21, 18, dtype=dtype, seed=1)
    check(lambda x, y: x @ y.conj(), a, b)


def test_threads_that_leave_a_loop_early_keep_their_results():
    check(torch.amin, sample(257).abs() + 1, exact=True)
    check(torch.sum, torch.ones(600), exact=True)
