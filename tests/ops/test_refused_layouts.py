"""Strided nested tensors and quantized ones end in a clear error, by whichever way they come."""

import pytest
import torch

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore")]


def rows(device="cpu"):
    return [torch.ones(2, device=device), torch.ones(3, device=device)]


def quantized():
    return torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8)


WAYS = {
    "nested from the CPU": lambda: torch.nested.nested_tensor(rows(), device="vk", requires_grad=True),
    "nested from the device": lambda: torch.nested.nested_tensor(rows("vk"), requires_grad=True),
    "as_nested_tensor": lambda: torch.nested.as_nested_tensor(rows(), device="vk"),
    "nested and moved": lambda: torch.nested.nested_tensor(rows(), requires_grad=True).to("vk").clone(),
    "nested like": lambda: (
        torch.empty_like(torch.nested.nested_tensor(rows()), device="vk").requires_grad_() * 2
    ),
    "quantized on the device": lambda: torch.quantize_per_tensor(
        torch.ones(3, device="vk"), 0.1, 0, torch.qint8
    ),
    "quantized and moved": lambda: quantized().to("vk"),
    "quantized and empty": lambda: torch.empty(3, dtype=torch.qint8, device="vk"),
    "mkldnn": lambda: torch.ones(3, device="vk").to_mkldnn(),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_error_names_the_layout(way):
    with pytest.raises(NotImplementedError, match='tensors are not supported on "vk"'):
        WAYS[way]()


def test_the_cpu_still_nests():
    assert torch.nested.nested_tensor(rows(), device="cpu").to_padded_tensor(0).tolist() == [
        [1, 1, 0],
        [1, 1, 1],
    ]
