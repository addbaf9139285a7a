import copy

import pytest
import torch
from support import assert_same, check, launches_of, sample
from tiny import DEVICE
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn
from torchvision.ops import deform_conv2d, nms, roi_align, roi_pool


def test_operators_compute_in_float32_under_autocast():
    boxes = torch.tensor([[1.0, 1, 5, 5], [1, 1, 5, 6], [6, 6, 7, 7]])
    image, scores = sample(1, 3, 8, 8, dtype=torch.bfloat16), sample(3, dtype=torch.bfloat16)
    with torch.autocast(DEVICE, torch.bfloat16):
        aligned = roi_align(image.to(DEVICE), [boxes.to(DEVICE)], 2)
        kept = nms(boxes.to(DEVICE), scores.to(DEVICE), 0.5)
    assert aligned.is_vk and kept.is_vk
    assert_same(aligned, roi_align(image.float(), [boxes], 2).bfloat16())
    assert_same(kept, nms(boxes, scores.float(), 0.5))


def random_boxes(count, extent, dtype):
    corners = sample(count, 2, dtype=dtype) * extent / 3 + extent / 3
    return torch.cat([corners, corners + sample(count, 2, dtype=dtype, seed=1).abs() * extent / 3], 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [0, 1, 2500])
def test_nms(count, dtype):
    check(nms, random_boxes(count, 100, dtype), sample(count, dtype=dtype, seed=2), 0.3)


POOLS = {
    "align": lambda *args: roi_align(*args, (3, 2), 0.7),
    "align with fixed samples": lambda *args: roi_align(*args, (3, 2), 0.7, 2, aligned=True),
    "pool": lambda *args: roi_pool(*args, (3, 2), 0.7),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [0, 40])
@pytest.mark.parametrize("name", POOLS)
def test_regions(name, count, dtype):
    regions = torch.cat([torch.arange(count)[:, None] % 2, random_boxes(count, 16, dtype)], 1)
    check(lambda x: POOLS[name](x, regions.to(x.device)), sample(2, 3, 9, 11, dtype=dtype), grad=True)


@pytest.mark.parametrize("masks", [False, True])
def test_deformable_convolution(masks):
    def convolve(x, offsets, weight, *bias_and_mask):
        bias, mask = bias_and_mask or (None, None)
        return deform_conv2d(x, offsets, weight, bias, (2, 1), (1, 0), (1, 2), mask)

    shapes = [(2, 4, 7, 8), (2, 24, 4, 6), (6, 2, 3, 2), *([(6,), (2, 12, 4, 6)] if masks else [])]
    check(convolve, *(sample(*it, dtype=torch.float64) for it in shapes), grad=True)


def test_faster_rcnn_trains_a_step():
    torch.manual_seed(0)
    model = fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=3, min_size=96, max_size=96, rpn_post_nms_top_n_train=30
    )
    boxes, labels = torch.tensor([[8.0, 8, 60, 70], [40, 30, 90, 88]]), torch.tensor([1, 2])

    def step(device):
        own = copy.deepcopy(model).to(device, torch.float64)
        target = {"boxes": boxes.to(device, torch.float64), "labels": labels.to(device)}
        losses = own(list(sample(2, 3, 96, 96, dtype=torch.float64).to(device)), [target, target])
        sum(losses.values()).backward()
        torch.optim.SGD(own.parameters(), lr=0.01).step()
        return losses, list(own.parameters())

    model.rpn.fg_bg_sampler.batch_size_per_image = 10**4  # all anchors, whatever the device draws
    assert_same(step(DEVICE), step("cpu"), rtol=1e-6, atol=1e-8)


def test_nms_of_a_crowd_takes_few_launches():
    left = torch.arange(3000.0) * 2
    boxes, scores = torch.stack([left, left * 0, left + 10, left * 0 + 10], 1), -left
    check(nms, boxes, scores, 0.5)
    assert launches_of(nms, boxes, scores, 0.5) <= 20
