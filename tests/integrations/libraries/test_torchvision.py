import torch
from support import assert_same, sample
from tiny import DEVICE
from torchvision.ops import nms, roi_align


def test_operators_compute_in_float32_under_autocast(configure):
    configure(FALLBACK="silent")  # torchvision has kernels only for the devices that it lists
    boxes = torch.tensor([[1.0, 1, 5, 5], [1, 1, 5, 6], [6, 6, 7, 7]])
    image, scores = sample(1, 3, 8, 8, dtype=torch.bfloat16), sample(3, dtype=torch.bfloat16)
    with torch.autocast(DEVICE, torch.bfloat16):
        aligned = roi_align(image.to(DEVICE), [boxes.to(DEVICE)], 2)
        kept = nms(boxes.to(DEVICE), scores.to(DEVICE), 0.5)
    assert aligned.is_vk and kept.is_vk
    assert_same(aligned, roi_align(image.float(), [boxes], 2).bfloat16())
    assert_same(kept, nms(boxes, scores.float(), 0.5))
