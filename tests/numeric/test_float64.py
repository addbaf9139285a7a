"""float64 is stored and computed on every device, and the cast may come before, after or during a move."""

import numpy as np
import pytest
import torch
from support import assert_same, check, sample

pytestmark = pytest.mark.core


@pytest.mark.parametrize("target", [torch.float32, torch.float16, torch.int64, torch.complex128])
def test_the_cast_may_come_at_any_point_of_a_move(target):
    host = torch.from_numpy(np.linspace(-300, 300, 1001) * np.pi)
    routes = [
        host.to("vk").to(target),
        host.to(target).to("vk"),
        host.to("vk", target),
        host.to("vk").to("cpu", target),
        torch.as_tensor(host.numpy(), dtype=target, device="vk"),
        torch.empty(1001, dtype=target, device="vk").copy_(host),
    ]
    assert_same(routes, [host.to(target)] * len(routes), exact=True)


def test_every_bit_pattern_survives_a_round_trip():
    bits = torch.randint(-(2**63), 2**63 - 1, (70, 70), generator=torch.Generator().manual_seed(0))
    bits[0, :2] = torch.tensor([0x7FF0_0000_0000_0001, 1])  # a signalling NaN and a subnormal
    moved = bits.view(torch.float64).to("vk").t().contiguous().cpu()
    assert torch.equal(moved.view(torch.int64), bits.t())


def test_digits_beyond_float32_take_part():
    x = 1 + sample(40, 40, dtype=torch.float64) * 2.0**-40
    check(lambda a: (a - 1, a * a - 1, a / 3, a > 1), x, exact=True)
    check(lambda a: ((a - 1).sum() * 2**40, (a @ a).mean(0)), x)


def test_modules_train_in_float64():
    check(
        torch.nn.functional.linear,
        *(sample(*s, dtype=torch.float64) for s in [(9, 5), (4, 5), (4,)]),
        grad=True,
    )
