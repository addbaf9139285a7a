"""Mixed precision: torch.autocast and GradScaler."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, sample
from torch.utils.checkpoint import checkpoint

HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


@HALVES
def test_each_operator_gets_the_precision_that_it_needs(dtype):
    x = sample(4, 4).to("vk")
    with torch.autocast("vk", dtype):
        half = x @ x
        assert half.dtype == F.linear(x, x).dtype == (half * 2).dtype == dtype
        assert half.exp().dtype == half.sum().dtype == half.softmax(0).dtype == torch.float32
        assert torch.addcmul(half, half, x).dtype == torch.float32
        assert (x.double() @ x.double()).dtype == torch.float64
        assert (x.cpu() @ x.cpu()).dtype == torch.float32
        with torch.autocast("vk", enabled=False):
            assert (x @ x).dtype == torch.float32
    assert_same(half, (x.cpu().to(dtype).float() @ x.cpu().to(dtype).float()).to(dtype))


def test_binary_cross_entropy_is_refused_as_on_cuda():
    x = torch.full((3,), 0.5, device="vk")
    with torch.autocast("vk"), pytest.raises(RuntimeError, match="binary_cross_entropy_with_logits"):
        F.binary_cross_entropy(x, x)


def test_recomputation_keeps_the_precision():
    x = sample(4, 4).to("vk").requires_grad_()
    with torch.autocast("vk", torch.bfloat16):
        plain, recomputed = x @ x @ x, checkpoint(lambda x: x @ x @ x, x, use_reentrant=False)
    assert_same(*(torch.autograd.grad(y.sum(), x) for y in (plain, recomputed)), exact=True)


@HALVES
def test_scaled_training_follows_float32_and_skips_an_overflow(dtype):
    torch.manual_seed(0)
    reference = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4))
    model = copy.deepcopy(reference).to("vk")
    optimizer, reference_optimizer = (torch.optim.SGD(it.parameters(), lr=0.2) for it in (model, reference))
    scaler = torch.amp.GradScaler("vk", init_scale=1024.0)
    for step in range(4):
        x = sample(4, 4, seed=step)
        overflows = step == 1
        optimizer.zero_grad()
        with torch.autocast("vk", dtype):
            loss = F.mse_loss(model(x.to("vk")), x.to("vk")) * (1e38 if overflows else 1)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if not overflows:
            reference_optimizer.zero_grad()
            F.mse_loss(reference(x), x).backward()
            reference_optimizer.step()
    assert scaler.get_scale() == 512
    assert_same(list(model.parameters()), list(reference.parameters()), rtol=0, atol=torch.finfo(dtype).eps)
