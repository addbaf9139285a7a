"""Sorting, picking by rank, searching, and counting into bins."""

import pytest
import torch
from support import assert_same, check, sample

NAN = float("nan")


def with_ties_and_nan(*shape):
    x = (sample(*shape) * 3).round()
    return x.masked_fill(sample(*shape, seed=1) > 2, NAN)


@pytest.mark.core
@pytest.mark.parametrize("length", [1, 31, 33, 65, 1000, 2500])
def test_topk_is_the_start_of_a_stable_sort(length):
    x = with_ties_and_nan(length, 2)
    for k in {0, 1, min(17, length), min(100, length), length // 2, length}:
        for largest in (False, True):
            expected = [part[:k] for part in x.sort(dim=0, descending=largest, stable=True)]
            assert_same(x.to("vk").topk(k, 0, largest), expected)


def test_kthvalue():
    check(lambda x: x.kthvalue(40, 0), sample(100, 3), grad=True)


@pytest.mark.parametrize("median", [torch.median, torch.nanmedian])
def test_median(median):
    x = (sample(3, 100) * 3).round()
    x[1, [7, 50, 51]] = NAN
    check(lambda x: (median(x, 1), median(x), median(x[0]), median(x[:0])), x)


def test_mode_is_the_smallest_of_the_most_frequent(every_plan):
    x = torch.randint(0, 90, (3, 600), generator=torch.Generator().manual_seed(0)).float()
    values, indices = x.to("vk").mode(1)
    assert_same(values, x.mode(1).values)
    assert_same(x.gather(1, indices.cpu()[:, None])[:, 0], values)


@pytest.mark.parametrize("unique", [torch.unique, torch.unique_consecutive])
@pytest.mark.parametrize("shape", [(), (0, 2), (40, 30)])
def test_unique_elements(unique, shape):
    check(lambda x: unique(x, return_inverse=True, return_counts=True), sample(*shape).round())


@pytest.mark.parametrize("unique", [torch.unique, torch.unique_consecutive])
def test_unique_slices(unique):
    slices = sample(5, 90, dtype=torch.bool).float()
    check(lambda x: unique(x, dim=1, return_inverse=True, return_counts=True), slices)


def test_no_nan_equals_another():
    check(lambda x: x.unique(return_counts=True), with_ties_and_nan(200))


@pytest.mark.parametrize("count", [0, 5, 80])
def test_isin(count):
    tests = sample(count, dtype=torch.int64, seed=1)
    check(
        lambda x, t: (torch.isin(x, t), torch.isin(x, t, invert=True)), sample(9, 9, dtype=torch.int64), tests
    )


@pytest.mark.parametrize("right", [False, True])
def test_searchsorted(right):
    rows, values = with_ties_and_nan(3, 50), with_ties_and_nan(3, 70)
    check(
        lambda s, v, order: torch.searchsorted(s, v, right=right, sorter=order), rows, values, rows.argsort()
    )
    check(lambda s, v: torch.bucketize(v, s, right=right), rows[0].sort().values, values)


def test_bincount():
    bins = sample(3000, dtype=torch.uint8)
    check(lambda x, w: (x.bincount(minlength=300), x.bincount(w)), bins, sample(3000))


def test_histc_on_the_edges_of_its_bins():
    check(lambda x: (x.histc(30, -1, 2), x.histc(7)), (sample(3000) * 10).round() / 10)


def test_histc_of_integers():
    experts = torch.tensor([0, 7, 7, 3, 8, -1], dtype=torch.int32, device="vk")
    assert experts.histc(8, 0, 7).tolist() == [1, 0, 0, 1, 0, 0, 0, 2]


def test_histogram_in_two_dims():
    check(
        lambda x, w: torch.histogramdd(x, [3, 4], weight=w, density=True), sample(200, 2), sample(200).abs()
    )
    check(lambda x: torch.histogramdd(x, [], density=True).hist, sample(4, 0))


def test_topk_needs_less_room_than_its_input():
    x = sample(4, 20_000).to("vk")
    torch.vk.reset_peak_memory_stats()
    found = x.topk(5)
    assert torch.vk.max_memory_allocated() - torch.vk.memory_allocated() < x.nbytes
    assert_same(found, x.cpu().topk(5))
