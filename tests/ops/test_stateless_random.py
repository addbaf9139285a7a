"""torch.func._random: a key gives the CPU's numbers."""

import pytest
import torch
from support import FLOATS, INTEGERS, check

random = pytest.importorskip("torch.func._random")

# The counter passes 2^64 within a draw.
KEY = torch.tensor([2**63 + 12345, 2**64 - 2], dtype=torch.uint64)


def test_keys_are_split_and_folded():
    def derive(key):
        keys = random.split(random.split(key, 3), 2)
        return (
            keys,
            random.fold_in(keys, -5),
            random.fold_in(keys.transpose(0, 1), key[1]),
            random.split(keys[:0]),
        )

    check(derive, KEY, exact=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("batch", [(), (3, 1), (1, 7), (3, 7)], ids=str)
def test_uniform_and_normal_numbers(dtype, batch):
    keys = random.split(KEY, torch.Size(batch).numel()).view(*batch, 2)
    check(lambda key: random.uniform(key, (3, 7), dtype=dtype), keys, exact=True)
    check(lambda key: random.uniform(key, (3, 7), low=-0.3, high=5.1, dtype=dtype), keys)
    check(
        lambda key, out: random.normal_(key, out.t(), mean=1, std=0.3), keys, torch.empty(7, 3, dtype=dtype)
    )


@pytest.mark.skipif(not hasattr(random, "randint"), reason="this PyTorch has none")
@pytest.mark.parametrize("dtype", [*INTEGERS, torch.uint32, torch.uint64])
def test_whole_numbers_and_tensors_as_bounds(dtype):
    for low, high in (3, 100), (0, None), (None, None):
        check(
            lambda key, *it: random.randint_(key, *it[:1], low=it[1], high=it[2]),
            KEY,
            torch.empty(21, dtype=dtype),
            low,
            high,
        )
    check(lambda key, low: random.uniform(key, (2, 5), low=low, high=7.0), KEY, torch.arange(5.0))


@pytest.mark.once
def test_bad_keys_are_refused():
    for key in (KEY.long(), KEY[:1], random.split(KEY, 4)[:, None]):
        with pytest.raises(RuntimeError, match="key"):
            random.uniform(key.to("vk"), (3, 2))
