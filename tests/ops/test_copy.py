"""Any view copies right, in every direction, as source or destination, and only the bytes needed travel."""

import pytest
import torch
from support import assert_same, sample, twin

pytestmark = pytest.mark.core

DIRECTIONS = [("vk", "cpu"), ("cpu", "vk"), ("vk", "vk")]

# Each is a 6 x 7 view into a tensor of 40 x 50.
VIEWS = {
    "far": lambda x: x.flatten()[1901:1943].view(6, 7),
    "block": lambda x: x[30:36, 41:48],
    "transposed": lambda x: x.flatten()[3:45].view(7, 6).t(),
    "gapped": lambda x: x[1:37:6, 3:45:6],
    "conjugate": lambda x: x.flatten()[5:47].view(6, 7).conj(),
    "negative": lambda x: x[2:8, 1:8]._neg_view(),
}
SOURCES = VIEWS | {
    "row": lambda x: x[39, 43:],
    "expanded": lambda x: x[20:26, 49:].expand(6, 7),
    "overlapping": lambda x: x.as_strided((6, 7), (1, 1), 1777),
    "scalar": lambda x: x[39, 49],
}


@pytest.mark.parametrize(("to", "source"), DIRECTIONS)
@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.int8,) * 2,
        (torch.complex64,) * 2,
        (torch.float16, torch.float64),
        (torch.complex128, torch.int16),
    ],
    ids=str,
)
def test_every_view_to_every_view(to, source, dtypes):
    target, origin = sample(40, 50, dtype=dtypes[0]), sample(40, 50, dtype=dtypes[1], seed=1)
    for write in VIEWS.values():
        for read in SOURCES.values():
            actual, expected = twin(target, to), target.clone()
            write(actual).copy_(read(twin(origin, source)))
            write(expected).copy_(read(origin))
            assert_same(actual, expected, exact=True)


@pytest.mark.parametrize(("to", "source"), DIRECTIONS[:2])
@pytest.mark.parametrize(
    ("view", "dtype", "needed"),
    [
        (lambda x: x[999], torch.float64, 8000),
        (lambda x: x[:, 7], torch.float64, 8000),
        (lambda x: x[3].expand(50, -1), torch.float64, 8000),
        (lambda x: x[3].unfold(0, 100, 1), torch.float64, 8000),
        (lambda x: x[999], torch.float16, 2000),
        (lambda x: x[999], torch.complex128, 8000),
    ],
)
def test_only_the_bytes_needed_travel(to, source, view, dtype, needed):
    whole = torch.ones(1000, 1000, dtype=torch.float64, device=source)
    before = torch.vk.stats()["transferred_bytes"]
    view(whole).to(to, dtype)
    assert torch.vk.stats()["transferred_bytes"] - before == needed


def test_transfers_longer_than_the_staging_ring():
    host = torch.arange(5_000_003, dtype=torch.float64)
    busy = torch.zeros_like(host, dtype=torch.float32, device="vk")
    assert torch.equal(busy.copy_(host).to("cpu", torch.float64), host)


def test_an_upload_neither_overtakes_pending_reads_nor_needs_its_source():
    device = torch.ones(100_000).to("vk")
    doubled = device * 2
    host = torch.full((100_000,), 5.0)
    device.copy_(host, non_blocking=True)
    host.zero_()
    assert (doubled.max().item(), device.min().item()) == (2, 5)


def test_overlap_and_shape_errors_are_raised():
    x = torch.arange(8.0, device="vk")
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].copy_(x[:-1])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:1].expand(8).copy_(torch.ones(8))
    with pytest.raises(RuntimeError, match="must match"):
        x.copy_(torch.ones(3))


def test_resizing_keeps_the_contents():
    x = torch.arange(5, device="vk")
    assert x.resize_(1000)[:5].tolist() == [0, 1, 2, 3, 4]
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        x + 1
