import pytest
import torch
from support import assert_same, check, sample
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore:flex_attention called without")]


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_scores_masks_and_gradients(compiles, dtype):
    def attend(query, key, value, slopes):
        def biased(score, batch, head, row, column):
            return score.tanh() + slopes[head] * (column - row)

        def in_window(batch, head, row, column):
            return (column <= row) & (row - column < 5)

        if query.is_cpu:  # where flex_attention has no gradient
            key, value = (it.repeat_interleave(2, 1) for it in (key, value))
            places = (None, torch.arange(4)[:, None, None], torch.arange(12)[:, None], torch.arange(12))
            scores = biased(query @ key.mT / 4, *places).where(in_window(*places), -torch.inf)
            return scores.softmax(-1) @ value
        mask = create_block_mask(in_window, None, None, 12, 12, device="vk")
        call = torch.compile(flex_attention) if compiles else flex_attention
        return call(query, key, value, biased, mask, enable_gqa=True)

    tensors = [sample(2, heads, 12, 16, dtype=dtype, seed=seed) for seed, heads in enumerate((4, 2, 2))]
    check(attend, *tensors, sample(4, dtype=dtype), grad=True)


@pytest.mark.parametrize("full", [False, True])
def test_only_the_blocks_that_a_mask_lists_are_seen(full):
    counts = torch.tensor([[[1, 1]]], dtype=torch.int32, device="vk")
    blocks = torch.tensor([[[[0, 1], [1, 0]]]], dtype=torch.int32, device="vk")
    # Each block of 128 queries sees its own keys. A full block does not ask the mask function.
    lists = (counts * 0, blocks, counts, blocks) if full else (counts, blocks)
    mask = BlockMask.from_kv_blocks(*lists, mask_mod=lambda b, h, q, k: k < (0 if full else 256))
    zeros = torch.zeros(2, 2, 256, 16, device="vk")
    value = zeros + (torch.arange(256, device="vk") // 128)[:, None]
    assert_same(torch.compile(flex_attention)(zeros, zeros, value, block_mask=mask), value)
