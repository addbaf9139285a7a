"""Reading and writing at indices, under masks and by segments, and moving elements."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, check, sample


def indices(size, *shape):
    return torch.randint(size, shape, generator=torch.Generator().manual_seed(1))


@pytest.mark.core
@pytest.mark.parametrize("count", [12, 1500])
def test_embedding(count):
    check(
        lambda w, i: F.embedding(i, w, 3, scale_grad_by_freq=True), sample(9, 4), indices(9, count), grad=True
    )


def test_a_row_named_twice_is_renormalised_once():
    check(lambda w, i: F.embedding(i, w, max_norm=1.5), sample(9, 4), indices(9, 2, 6))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_that_are_empty_long_or_all_padding(mode):
    rows = indices(50, 700).index_fill(0, torch.arange(3), 4)
    offsets = torch.tensor([0, 0, 3, 5, 690, 700])
    check(
        lambda w, i, o: F.embedding_bag(i, w, o, mode=mode, padding_idx=4),
        *(sample(50, 3), rows, offsets),
        grad=True,
        rtol=1e-5,
        atol=1e-4,
    )


def test_a_sum_ignores_indices_after_the_last_offset():
    table, weights = (
        torch.ones(3, 1, device="vk", requires_grad=True),
        torch.ones(3, device="vk", requires_grad=True),
    )
    rows = torch.arange(3, device="vk")
    sums = F.embedding_bag(
        rows, table, rows, mode="sum", per_sample_weights=weights, include_last_offset=True
    )
    sums.sum().backward()
    assert (sums.tolist(), table.grad.tolist(), weights.grad.tolist()) == (
        [[1], [1]],
        [[1], [1], [0]],
        [1, 1, 0],
    )


def test_weighted_bags():
    arguments = (sample(9, 4), indices(9, 3, 5), sample(3, 5))
    check(lambda w, i, s: F.embedding_bag(i, w, mode="sum", per_sample_weights=s), *arguments, grad=True)


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min", "prod"])
def test_segment_reduce(reduction):
    lengths = torch.tensor([[3, 0, 6], [1, 8, 0]])
    check(
        lambda x, n: torch.segment_reduce(x, reduction, lengths=n, axis=1),
        *((sample(2, 9, 4) * 2).round(), lengths),
        grad=True,
    )


@pytest.mark.parametrize("count", [20, 1500])
def test_the_last_of_repeated_indices_wins(count):
    check(lambda x, i, v: x.index_copy(0, i, v), sample(9, 2), indices(9, count), sample(count, 2))


def test_integer_accumulation_carries_into_the_upper_word(every_plan):
    terms = sample(2000, dtype=torch.int64) * (2**31 + 1)
    check(lambda x, i, v: x.index_add(0, i, v), sample(3, dtype=torch.int64), indices(3, 2000), terms)


@pytest.mark.parametrize("reduction", ["mean", "amax"])
def test_index_reduce(reduction):
    arguments = (sample(3, 9), indices(9, 12), sample(3, 12))
    check(lambda x, i, v: x.index_reduce(1, i, v, reduction, include_self=False), *arguments)


def test_take_put_and_fill_count_from_the_end_in_a_transposed_tensor():
    x, places = sample(4, 5).t(), torch.tensor([-1, 3, 0, -4])
    check(lambda x, i: (x.take(i), x.put_(i, x[0] * 2, True), x.index_fill(0, i, x[1, 1])), x, places)


def test_writes_under_a_mask():
    mask = sample(40, 50, dtype=torch.bool)
    values = sample(int(mask.sum()))
    check(
        lambda x, m, v: (x.masked_scatter(m, v), x.index_put((m,), v, True)), sample(50, 40).t(), mask, values
    )


def test_filling_by_a_mask_is_one_launch():
    x, mask, value = (t.to("vk") for t in (sample(4, 5), sample(4, dtype=torch.bool), sample()))
    before = torch.vk.launch_count()
    x[mask] = value
    assert torch.vk.launch_count() - before == 1


@pytest.mark.parametrize("index", [(0, 1), sample(4, 5) > 0], ids=["element", "mask"])
def test_an_assigned_number_may_overflow_a_half_type(index):
    x, expected = sample(4, 5, dtype=torch.float16).to("vk"), sample(4, 5, dtype=torch.float16)
    x[index] = -1e9
    expected[index] = -torch.inf  # from PyTorch 2.15 on, the CPU refuses -1e9 for a mask
    assert_same(x, expected, exact=True)


def test_only_a_single_element_is_filled_beyond_its_range():
    check(lambda x: x.fill_(1e9), sample(1, dtype=torch.float16))
    with pytest.raises(RuntimeError, match="overflow"):
        torch.ones(2, dtype=torch.float16, device="vk").fill_(1e9)


@pytest.mark.parametrize("size", [2, 30])
def test_nonzero_static(size):
    check(lambda x: torch.nonzero_static(x, size=size, fill_value=-7), sample(4, 5, dtype=torch.bool))


def test_repeat_interleave():
    check(lambda x, n: x.repeat_interleave(n, 1), sample(2, 5), torch.tensor([0, 300, 1, 0, 2]), grad=True)


@pytest.mark.parametrize(("shifts", "dims"), [(7, ()), ((1, -9, 2), (0, -1, 0))])
def test_roll(shifts, dims):
    check(lambda x: x.roll(shifts, dims), sample(4, 3, 5).transpose(0, 1))


@pytest.mark.core
@pytest.mark.parametrize("dim", [0, 1, 3])
def test_cat_of_mixed_layouts_and_dtypes(dim):
    x = sample(3, 4, 5, 6)
    last = x.contiguous(memory_format=torch.channels_last)
    check(lambda *parts: torch.cat(parts, dim), x, x.narrow(dim, 1, 2), torch.empty(0), last, x.half(), x, x)
    check(lambda a: (out := torch.cat([a, a.narrow(dim, 1, 2)], dim), out.stride()), last)


def test_stack_of_many_takes_few_launches(every_plan):
    x = sample(70, 5, dtype=torch.int8)
    moved = x.to("vk")
    before = torch.vk.launch_count()
    stacked = torch.stack(moved.unbind(), 1)
    assert torch.vk.launch_count() - before == 3
    assert torch.equal(stacked.cpu(), x.t())


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("can not be negative", lambda x: x.repeat_interleave(x - 1)),
        ("output_size", lambda x: x.repeat_interleave(x, output_size=2)),
        ("source < number of ones", lambda x: x.masked_scatter(x >= 0, x[:2])),
        ("offsets", lambda x: F.embedding_bag(x, x.float()[:, None], x.flip(0))),
        ("sum to the size", lambda x: torch.segment_reduce(x.float(), "sum", lengths=x[:2])),
        ("_assert_async: too small", lambda x: torch._assert_async(x[0], "too small")),
    ],
)
def test_bad_data_raises_by_the_next_read(message, call):
    x = torch.arange(3).to("vk")
    with pytest.raises(RuntimeError, match=message):
        call(x)
        x.cpu()
    assert (x + 1).tolist() == [1, 2, 3]
