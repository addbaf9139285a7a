"""Loss functions and their gradients."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import check, sample

every_reduction = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


def labels(classes, *shape):
    return sample(*shape, dtype=torch.int64).remainder(classes)


@every_reduction
@pytest.mark.parametrize(
    "loss", [F.mse_loss, partial(F.smooth_l1_loss, beta=0.7), partial(F.huber_loss, delta=0.7)]
)
def test_distances(loss, reduction):
    check(partial(loss, reduction=reduction), sample(7, 5).t(), sample(5, 7, seed=1), grad=True)


@every_reduction
def test_binary_cross_entropy_clamps_its_logarithms(reduction):
    x = torch.tensor([[0.0, 1.0, 0.3], [1e-30, 0.9, 1.0]])
    target = torch.tensor([[1.0, 0.0, 0.5], [0.2, 1.0, 1.0]])
    check(
        lambda x, t, w: F.binary_cross_entropy(x, t.detach(), w.detach(), reduction=reduction),
        x,
        target,
        sample(3),
        grad=True,
    )


def test_binary_cross_entropy_refuses_what_is_no_probability():
    x = torch.tensor([0.5, 1.5]).to("vk")
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        F.binary_cross_entropy(x, torch.ones_like(x)).item()


@pytest.mark.core
@every_reduction
@pytest.mark.parametrize("shape", [(), (9,), (2, 3, 4)])
def test_nll_loss_with_weights_and_ignored_targets(shape, reduction):
    def loss(x, target, weight):
        return F.nll_loss(x, target, weight.detach(), ignore_index=2, reduction=reduction)

    check(loss, sample(*shape[:1], 5, *shape[1:]), labels(5, *shape), sample(5).abs(), grad=True)


@pytest.mark.parametrize("count", [0, 3])
def test_mean_over_no_targets_is_nan(count):
    check(F.nll_loss, sample(count, 4), torch.full((count,), -100), grad=True)


def test_cross_entropy_of_many_targets(every_plan):
    check(F.cross_entropy, sample(5000, 3), labels(3, 5000), grad=True)


@pytest.mark.parametrize("target", [4, -1, 2**32])
@pytest.mark.parametrize("loss", [F.nll_loss, F.multi_margin_loss])
def test_class_out_of_range_raises(loss, target):
    with pytest.raises(IndexError):
        loss(sample(2, 4).to("vk"), torch.tensor([0, target]).to("vk")).item()


@pytest.mark.parametrize(("p", "reduction"), [(1, "mean"), (2, "none")])
def test_multi_margin_loss(p, reduction):
    def loss(x, target, weight):
        return F.multi_margin_loss(x, target, p, 0.8, weight.detach(), reduction=reduction)

    check(loss, sample(6, 5), labels(5, 6), sample(5), grad=True)


def test_multilabel_margin_loss_counts_repeated_labels_up_to_the_first_gap():
    target = torch.tensor([[3, 0, -1, 1], [2, 2, 1, -1], [-1, 0, 1, 2], [0, 1, 2, 3]])
    check(F.multilabel_margin_loss, sample(4, 4), target, grad=True)


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_ctc_loss_with_repeats_and_empty_and_impossible_targets(padded, zero_infinity):
    rows = [[1, 1, 2], [3, 0, 0], [0, 0, 0], [2, 2, 2]]
    target = torch.tensor(rows if padded else [label for row in rows for label in row if label])

    def loss(x, target):
        return F.ctc_loss(x.log_softmax(2), target, [7, 5, 3, 4], [3, 1, 0, 3], 0, "none", zero_infinity)

    check(loss, sample(7, 4, 5), target, grad=True)


@pytest.mark.parametrize("most_labels", [0, 5])
def test_multilabel_margin_loss_of_many_classes(most_labels):
    target = torch.full((3, 100_000), -1)
    target[1, :most_labels] = torch.tensor([7, 99_999, 7, 0, 300])[:most_labels]
    target[2, : most_labels // 2] = 5
    loss = partial(F.multilabel_margin_loss, reduction="none")
    check(loss, sample(3, 100_000, dtype=torch.float64), target, grad=True, rtol=1e-10, atol=0)


def test_multi_margin_loss_of_one_long_row(both_plans):
    loss = partial(F.multi_margin_loss, p=2)
    check(loss, sample(70_000, dtype=torch.float64), torch.tensor(5), grad=True)
