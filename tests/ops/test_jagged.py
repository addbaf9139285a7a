"""Nested tensors of the jagged layout."""

import pytest
import torch
import torch.nn.functional as F
from support import INTEGERS, assert_same, check, sample

OFFSETS = torch.tensor([0, 3, 4, 9])

OPERATORS = {
    "padded": lambda x: x.to_padded_tensor(-1.5),
    "pointwise and linear": lambda x: F.linear(x.sin() * x, x.values()[:2].flatten(1)[:, :4]),
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.flatten(2).mean(1),
    "amax": lambda x: x.amax(1),
    "softmax": lambda x: x.flatten(2).softmax(1),
    "broadcast": lambda x: x + x.values()[:3, None],
    "unbind": lambda x: torch.cat(x.unbind()[::-1]),
    "product over the ragged dim": lambda x: x.flatten(2).transpose(1, 2) @ x.flatten(2),
}


def values_of(result):
    return result.values() if result.is_nested else result


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    def operate(values, offsets):
        return values_of(OPERATORS[name](torch.nested.nested_tensor_from_jagged(values, offsets)))

    # PyTorch has no gradient for these reductions.
    check(operate, sample(9, 2, 4, dtype=torch.float64), OFFSETS, grad=name not in ("sum", "mean", "amax"))


@pytest.mark.once
def test_making_moving_and_printing():
    parts = [sample(3, 2), sample(0, 2), sample(5, 2)]
    made = torch.nested.nested_tensor(parts, layout=torch.jagged, device="vk")
    moved = torch.nested.nested_tensor(parts, layout=torch.jagged).to("vk")
    assert "vk:0" in str(made) and moved.offsets().is_vk
    assert_same([made.unbind(), moved.cpu().unbind()], [parts, parts], exact=True)


@pytest.mark.once
def test_offsets_beyond_the_values_raise():
    with pytest.raises((IndexError, RuntimeError), match="offsets"):
        torch.nested.nested_tensor_from_jagged(sample(5, 2).to("vk"), OFFSETS.to("vk")).to_padded_tensor(
            0.0
        ).cpu()


@pytest.mark.parametrize("causal", [False, True])
def test_attention(causal):
    def attend(query, key, value, offsets):
        if query.is_cpu:
            parts = zip(
                *(it.transpose(0, 1).tensor_split(offsets[1:-1], 1) for it in (query, key, value)),
                strict=True,
            )
            return torch.cat(
                [F.scaled_dot_product_attention(*it, is_causal=causal) for it in parts], 1
            ).transpose(0, 1)
        jagged = (
            torch.nested.nested_tensor_from_jagged(it, offsets).transpose(1, 2) for it in (query, key, value)
        )
        return F.scaled_dot_product_attention(*jagged, is_causal=causal).transpose(1, 2).values()

    check(attend, *(sample(9, 2, 8, dtype=torch.float64, seed=seed) for seed in range(3)), OFFSETS, grad=True)


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS])
def test_extremes_of_whole_numbers_ignore_the_padding(dtype):
    values = sample(9, 3, dtype=dtype)
    values[:3] = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    values[3] = 0 if dtype == torch.bool else torch.iinfo(dtype).min
    rows = torch.nested.nested_tensor_from_jagged(values.to("vk"), OFFSETS.to("vk"))
    names = ["amin", "amax", "sum", "prod", "any", "all", *(["argmin", "argmax"] * (dtype != torch.bool))]
    for name in names:
        expected = [getattr(part, name)(0) for part in values.split(OFFSETS.diff().tolist())]
        assert_same(getattr(rows, name)(1), torch.stack(expected))
