"""Fills work in every dtype, a bool's byte is 0 or 1, and a narrow store never harms its neighbours."""

import pytest
import torch
from support import DTYPES, assert_same, check, sample

pytestmark = pytest.mark.core


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_full(dtype):
    for value in (True, 7, 2.5, -0.0):
        for size in (3, 4099):
            made = [torch.full((size,), value, dtype=dtype, device=device) for device in ("vk", "cpu")]
            assert_same(*made, exact=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float16], ids=str)
def test_a_fill_spares_its_neighbours(dtype):
    for window in (slice(1, 2), slice(3, 18, 2), slice(16, 4999), slice(5, 4998)):
        check(lambda x, window=window: x[window].fill_(1), sample(5001, dtype=dtype), exact=True)


def test_neighbouring_bytes_written_by_separate_launches():
    def fill_in_turn(x):
        for start in range(4):
            x[start::4].fill_(start + 1)

    check(fill_in_turn, torch.zeros(40_000, dtype=torch.uint8))


def test_a_bool_is_stored_as_0_or_1():
    two = torch.tensor([2], dtype=torch.uint8, device="vk")
    made = [
        torch.full((1,), 256, dtype=torch.bool, device="vk"),
        two.bool(),
        two.bool() + two.bool(),
        (two / 4).bool(),
    ]
    assert [flag.view(torch.uint8).item() for flag in made] == [1] * 4


def test_large_integers_are_exact_and_overflow_is_refused():
    assert torch.full((2,), 2**62 + 1, device="vk").tolist() == [2**62 + 1] * 2
    with pytest.raises(RuntimeError, match="overflow"):
        torch.full((2,), 300, dtype=torch.int8, device="vk")


@pytest.mark.skipif(torch.__version__ < "2.16", reason="arange was only for real numbers")
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_complex_arange(dtype):
    for bounds in ((0, 3), (1j, 3 + 7j, 1 + 2j), (0, 3j, 0.7j)):
        assert_same(*(torch.arange(*bounds, dtype=dtype, device=device) for device in ("vk", "cpu")))
