"""The kernels behind torchvision's nms and torchaudio's lfilter, against plain loops."""

import pytest
import torch
from support import assert_same, launches_of, sample


@pytest.mark.parametrize("count", [0, 1, 333])
def test_each_kept_box_hides_the_later_ones_that_it_overlaps(both_plans, count):
    corners = sample(count, 2) * 6
    boxes = torch.cat([corners, corners + 4], 1)
    shared = (4 - (corners[:, None] - corners).abs()).clamp_min(0).prod(-1)
    kept = torch.ones(count, dtype=torch.bool)
    for box in range(count):
        kept[box + 1 :] &= ~(kept[box] & (shared / (32 - shared) > 0.3)[box, box + 1 :])
    assert_same(torch.ops.torch_vk.unsuppressed(boxes.to("vk"), 0.3), kept)
    assert launches_of(torch.ops.torch_vk.unsuppressed, boxes, 0.3) <= 4


@pytest.mark.parametrize("order", [0, 2, 40])
def test_a_recursive_filter(order):
    signals, weights, out = sample(2, 3, 70), sample(3, order + 1, seed=1) / 50, torch.zeros(2, 3, 70 + order)
    result = out.to("vk")
    torch.ops.torch_vk.filter_recursively(signals.to("vk"), weights.to("vk"), result)
    for time in range(70):
        out[..., time + order] = signals[..., time] - (
            out[..., time : time + order] * weights[:, :order]
        ).sum(-1)
    assert_same(result, out)
