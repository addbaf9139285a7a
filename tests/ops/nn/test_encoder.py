"""TransformerEncoder in inference gives the CPU's output at padded positions too."""

import copy

import pytest
import torch
from support import assert_same, sample
from torch import nn

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore:.*nested tensors")]

TRAILING = torch.arange(5) >= torch.tensor([[5], [3], [0]])
PADDINGS = {
    "trailing": TRAILING,
    "as floats": torch.zeros(3, 5).masked_fill(TRAILING, -torch.inf),
    "with a gap": torch.tensor([[0, 0, 0, 0, 0], [0, 1, 0, 0, 1], [0, 0, 0, 1, 1]]).bool(),
}


def encoders(**options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, **options).eval().requires_grad_(False)
    return encoder, copy.deepcopy(encoder).to("vk")


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mask_check", [True, False])
def test_padded_batches(padding, mask_check):
    norm = nn.LayerNorm(8)
    nn.init.constant_(norm.bias, 0.5)
    on_cpu, on_vk = encoders(mask_check=mask_check, norm=norm)
    tokens, padding = sample(3, 5, 8), PADDINGS[padding]
    expected = on_cpu(tokens, src_key_padding_mask=padding)
    assert_same(on_vk(tokens.to("vk"), src_key_padding_mask=padding.to("vk")), expected)


def test_what_lies_under_the_padding_is_ignored_and_nothing_waits():
    on_cpu, on_vk = encoders()
    tokens = sample(3, 5, 8).masked_fill(TRAILING[..., None], torch.nan)
    moved = tokens.to("vk"), None, TRAILING.to("vk")
    graph = torch.vk.Graph()
    with torch.vk.graph(graph):
        out = on_vk(*moved)
    graph.replay()
    assert_same(out, on_cpu(tokens, None, TRAILING))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mask_check", [True, False])
def test_compiled_and_scripted_encoders_still_run(mask_check):
    on_cpu, on_vk = encoders(mask_check=mask_check)
    tokens, padding = sample(2, 5, 8), TRAILING[:2]
    moved = tokens.to("vk"), None, padding.to("vk")
    assert_same(torch.compile(on_vk)(*moved), torch.compile(on_cpu, backend="eager")(tokens, None, padding))
    assert_same(torch.jit.script(on_cpu)(tokens, None, padding), on_cpu(tokens, None, padding))
