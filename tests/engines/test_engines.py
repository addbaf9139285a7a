"""The generic engines, through one operator each, at sizes and layouts that reach all their paths."""

import pytest
import torch
from support import DTYPES, check, sample, slow_but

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


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float32, torch.int64, torch.complex128])
def test_map_turns_tiles_of_a_transposed_input(dtype, every_plan):
    x, y = sample(3, 45, 2, 70, dtype=dtype), sample(70, 2, 3, 45, dtype=dtype, seed=1)
    check(lambda a: a.permute(3, 2, 0, 1).contiguous(), x, exact=True)
    check(lambda a, b: b[1:].add_(a.permute(3, 2, 0, 1)[1:]), x, y, exact=True)
    check(
        lambda a: a.view(90, 210).t().to(torch.float64, memory_format=torch.contiguous_format), x, exact=True
    )


def test_map_handles_many_dims_and_spills_its_arguments(every_plan):
    x = sample(*[2] * 13, *[1] * 12)
    check(lambda a: a.permute(*reversed(range(25))) + a.view(*[1] * 12, *[2] * 13), x, exact=True)


@pytest.mark.parametrize("dims", [(0,), (2,), (0, 2), (1, 2), (0, 1, 2)])
def test_reduce_over_any_dims(dims, every_plan):
    x = sample(301, 3, 270, dtype=torch.int32)
    check(lambda a: (a.sum(dims), a.permute(2, 0, 1).sum(dims, keepdim=True)), x)


@pytest.mark.parametrize(
    "dtype", slow_but([torch.int8, torch.bfloat16, torch.float32, torch.float64], torch.int8, torch.float32)
)
def test_rows_read_in_packs_ignore_their_neighbours(dtype, every_plan):
    x = sample(6, 4, 1024, dtype=torch.int8).to(dtype)
    for view in (lambda a: a[..., :1003], lambda a: a[..., 1:], lambda a: a[::2, :, :512]):
        check(
            lambda a, view=view: (view(a).max(2), view(a).argmin(), view(a).sum((0, 2), dtype=torch.int32)), x
        )
    if dtype.is_floating_point:
        check(lambda a, out: torch.softmax(a[..., :1003], 2, out=out[..., :1003]), x / 32, x.clone())


def test_the_last_part_of_a_long_row_holds_only_its_own_elements(every_plan):
    line = sample(70_000, dtype=torch.int8).abs().int() + 1
    for length in (2**power + extra for power in range(12, 17) for extra in (1, 3, 4, 9, 40)):
        check(lambda a, length=length: (a[:length].amin(), a[:length].sum(dtype=torch.int32)), line)


@pytest.mark.parametrize("length", [1, 2, 3, 9, 17, 100, 129, 515])
def test_teams_merge_only_members_that_have_elements(length, every_plan):
    x = sample(5, length).abs() + 1
    check(lambda a: (a.min(1), (-a).amax(1), (a > 0).all(1), a.to(torch.complex128).sum(1)), x)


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


def test_long_float_scatter_may_use_atomics_unless_asked_to_be_deterministic(every_plan):
    index, source = sample(3000, dtype=torch.int64).abs() % 7, sample(3000, 2, dtype=torch.int8).float()
    check(lambda t, i, s: t.index_add(0, i, s), torch.ones(9, 2), index, source, exact=True)

    arguments = (torch.zeros(9, device="vk"), index.to("vk"), sample(3000).to("vk"))
    in_fixed_order = arguments[0].index_put(arguments[1:2], arguments[2], accumulate=True)
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.equal(arguments[0].index_add(0, *arguments[1:]), in_fixed_order)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (5, 0, 3), (33, 17, 65), (9, 5000, 10), (260, 20, 257)])
def test_matmul_shapes_and_transposes(m, k, n, every_plan):
    a, b = sample(m, k, dtype=torch.int8).float() // 8, sample(k, n, dtype=torch.int8, seed=1).float() // 8
    check(lambda x, y: (x @ y, y.t() @ x.t(), torch.addmm(y.sum(0), x, y, beta=2, alpha=3)), a, b)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(it, marks=pytest.mark.slow if it in (torch.int8, torch.bfloat16) else [])
        for it in DTYPES[1:]
    ],
)
def test_matmul_in_every_number_type(dtype):
    a, b = sample(2, 19, 21, dtype=dtype), sample(2, 21, 18, dtype=dtype, seed=1)
    check(lambda x, y: x @ y.conj(), a, b)


def test_threads_that_leave_a_loop_early_keep_their_results():
    check(torch.amin, sample(257).abs() + 1, exact=True)
    check(torch.sum, torch.ones(600), exact=True)
