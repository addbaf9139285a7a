"""grouped_mm, whose offsets stay on the device."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, check, launches_of, whole

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
SIZES = {"many rows": [0, 75, 1, 0, 150, 14], "few rows": [0, 1, 0, 0, 3, 0, 0, 0, 4, 0], "one group": [8]}


def ends_of(sizes):
    return torch.tensor(sizes).cumsum(0).int()


def product(left, right, ends):
    return F.grouped_mm(left, right, offs=ends)


@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize(
    "dtype", [F32, pytest.param(F16, marks=pytest.mark.once), pytest.param(BF16, marks=pytest.mark.slow)]
)
def test_groups_of_rows_and_their_gradients(both_plans, dtype, sizes):
    tokens, experts = whole(sum(sizes), 40, dtype=dtype), whole(len(sizes), 32, 40, dtype=dtype, seed=1)
    grad = whole(sum(sizes), 32, dtype=dtype, seed=2)

    def run(x, w, ends, grad):
        out = product(x.requires_grad_(), w.requires_grad_().mT, ends)
        return out, torch.autograd.grad(out, (x, w), grad)

    check(run, tokens, experts, ends_of(sizes), grad)


@pytest.mark.once
@pytest.mark.parametrize("dtype", [F32, pytest.param(BF16, marks=pytest.mark.slow)])
def test_groups_of_columns_and_of_terms(both_plans, dtype):
    ends = ends_of([5, 0, 34, 9])
    check(product, whole(4, 24, 16, dtype=dtype), whole(16, 48, dtype=dtype, seed=1), ends)
    check(product, whole(24, 48, dtype=dtype), whole(16, 48, dtype=dtype, seed=1).t(), ends)
    check(product, whole(2, 8, 16, dtype=dtype), whole(2, 16, 8, dtype=dtype, seed=1), None)


@pytest.mark.once
def test_long_sums_in_groups(both_plans):
    check(product, whole(4400, 16).t(), whole(4400, 16, seed=1), ends_of([100, 0, 4300]))


@pytest.mark.once
def test_no_group_sees_another(gpu_plan):
    left, right = torch.ones(16, 64, dtype=BF16), torch.ones(64, 16, dtype=BF16)
    left[:, 30:], right[30:] = torch.nan, torch.inf
    result = product(left.to("vk"), right.to("vk"), ends_of([30, 34]).to("vk"))
    assert_same(result[0], torch.full((16, 16), 30, dtype=BF16))


@pytest.mark.once
def test_launches_do_not_grow_with_the_groups_and_replay():
    counts = [
        launches_of(product, whole(128, 16), whole(it, 16, 8), ends_of([128 // it] * it)) for it in (2, 64)
    ]
    assert counts[0] == counts[1] <= 2
    x, w, ends = whole(12, 16).to("vk"), whole(3, 16, 8).to("vk"), ends_of([4, 4, 4]).to("vk")
    graph = torch.vk.Graph()
    with torch.vk.graph(graph):
        out = product(x, w, ends)
    ends.copy_(ends_of([0, 11, 1]))
    graph.replay()
    assert_same(out, product(x.cpu(), w.cpu(), ends.cpu()))


@pytest.mark.once
def test_offsets_beyond_the_rows_are_clamped(both_plans):
    check(product, whole(8, 16), whole(3, 16, 8), ends_of([3, 90, 0]))
