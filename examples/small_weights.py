"""Linear layers that keep their weights as int8 or int4, for generate_text.py."""

import torch
from torch import nn


class Int8Linear(nn.Module):
    def __init__(self, weight: torch.Tensor, device: str) -> None:
        super().__init__()
        codes, scales = self.quantize(weight)
        self.codes, self.scales = nn.Buffer(codes.to(device)), nn.Buffer(scales.to(device))

    @staticmethod
    def quantize(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scales = (weight.abs().amax(1) / 127).clamp_min(1e-4)
        return (weight.float() / scales[:, None]).round().clamp(-127, 127).to(torch.int8), scales

    @classmethod
    def rounded(cls, weight: torch.Tensor) -> torch.Tensor:
        codes, scales = cls.quantize(weight)
        return codes * scales[:, None].double()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch._weight_int8pack_mm(x.flatten(0, -2), self.codes, self.scales).unflatten(0, x.shape[:-1])


class Int4Linear(nn.Module):
    GROUP = 32

    def __init__(self, weight: torch.Tensor, device: str) -> None:
        super().__init__()
        codes, scales, zeros = self.quantize(weight)
        pairs = (codes[..., ::2] << 4 | codes[..., 1::2]).flatten(1)
        self.packed = nn.Buffer(torch._convert_weight_to_int4pack(pairs.to(device), 2))
        self.scales_and_zeros = nn.Buffer(
            torch.cat([scales, zeros], 2).transpose(0, 1).contiguous().to(device)
        )

    @classmethod
    def quantize(cls, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        groups = weight.unflatten(1, (-1, cls.GROUP))
        low, high = groups.aminmax(dim=2, keepdim=True)
        scales = ((high - low) / 15).clamp_min(1e-4)
        zeros = low + 8 * scales
        return ((groups.float() - zeros) / scales + 8).round().clamp(0, 15).byte(), scales, zeros

    @classmethod
    def rounded(cls, weight: torch.Tensor) -> torch.Tensor:
        codes, scales, zeros = cls.quantize(weight)
        return ((codes.double() - 8) * scales + zeros).flatten(1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        product = torch._weight_int4pack_mm(x.flatten(0, -2), self.packed, self.GROUP, self.scales_and_zeros)
        return product.unflatten(0, x.shape[:-1])


KINDS: dict[str, type[Int8Linear] | type[Int4Linear]] = {"int8": Int8Linear, "int4": Int4Linear}


def plain_layers(model: nn.Module) -> dict[str, nn.Linear]:
    layers = model.named_modules()
    return {name: it for name, it in layers if isinstance(it, nn.Linear) and it.bias is None}


@torch.no_grad()
def shrink(model: nn.Module, kind: str, device: str) -> float:
    """Replaces the linear layers that have no bias, and returns their size as a share of 16-bit weights'."""
    small = wide = 0
    for name, layer in plain_layers(model).items():
        replacement = KINDS[kind](layer.weight, device)
        model.set_submodule(name, replacement)
        small += sum(buffer.nbytes for buffer in replacement.buffers())
        wide += 2 * layer.weight.numel()
    if not wide:
        raise SystemExit("This model has no linear layers without a bias, so there is nothing to quantize.")
    return small / wide


@torch.no_grad()
def imitate(model: nn.Module, kind: str, dtype: torch.dtype) -> None:
    """Gives those layers the numbers that the small weights of a model in `dtype` stand for."""
    for layer in plain_layers(model).values():
        layer.weight.copy_(KINDS[kind].rounded(layer.weight.to(dtype)))
