"""One token of a Llama-shaped model with random weights, in plain PyTorch."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

HEAD = 64


@dataclass(frozen=True)
class LlamaShape:
    layers: int
    width: int
    hidden: int
    key_heads: int
    vocabulary: int
    context: int  # tokens in the cache, the new one included

    def layer_tensors(self) -> dict[str, tuple[int, ...]]:
        square, narrow = (self.width, self.width), (self.key_heads * HEAD, self.width)
        wide, cache = (self.hidden, self.width), (1, self.key_heads, self.context, HEAD)
        attention = {"query": square, "key": narrow, "value": narrow, "out": square}
        mixing = {"gate": wide, "up": wide, "down": wide[::-1]}
        gains = {"first_gain": (self.width,), "second_gain": (self.width,)}
        return attention | mixing | gains | {"keys": cache, "values": cache}

    def bytes_read(self) -> int:
        layer = sum(torch.Size(shape).numel() for shape in self.layer_tensors().values())
        return torch.bfloat16.itemsize * (self.layers * layer + self.vocabulary * self.width)


class Llama:
    def __init__(self, shape: LlamaShape, device: str) -> None:
        generator = torch.Generator().manual_seed(0)

        def noise(size: tuple[int, ...]) -> torch.Tensor:
            scale = size[1] ** -0.5 if len(size) == 2 else 1  # a matrix keeps its input's magnitude
            return torch.randn(size, generator=generator).mul_(scale).bfloat16()

        # Drawing takes longer than all the timing, so each layer has its own copy of the same numbers.
        drawn = {name: noise(size) for name, size in shape.layer_tensors().items()}
        drawn |= {name: 1 + drawn[name] / 10 for name in ("first_gain", "second_gain")}
        self.layers = [
            {name: tensor.to(device, copy=True) for name, tensor in drawn.items()}
            for _ in range(shape.layers)
        ]
        self.embedding = noise((shape.vocabulary, shape.width)).to(device)
        angles = (shape.context - 1) * 500_000 ** -(torch.arange(0, HEAD, 2) / HEAD).repeat(2)
        self.cos, self.sin = (it.bfloat16().to(device) for it in (angles.cos(), angles.sin()))
        self.token = torch.zeros(1, 1, dtype=torch.int64).to(device)

    def rotated(self, x: torch.Tensor) -> torch.Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin

    def attend(self, x: torch.Tensor, layer: dict[str, torch.Tensor]) -> torch.Tensor:
        query, key, value = (F.linear(x, layer[it]).view(1, -1, 1, HEAD) for it in ("query", "key", "value"))
        keys, values = layer["keys"], layer["values"]
        keys[:, :, -1:], values[:, :, -1:] = self.rotated(key), value
        mixed = F.scaled_dot_product_attention(self.rotated(query), keys, values, enable_gqa=True)
        return F.linear(mixed.reshape(x.shape), layer["out"])

    @torch.no_grad()
    def next_logits(self) -> torch.Tensor:
        """Always for the same token and place, so that every run and every device gives the same result."""
        x = F.embedding(self.token, self.embedding)
        for layer in self.layers:
            x = x + self.attend(F.rms_norm(x, x.shape[-1:], layer["first_gain"], 1e-5), layer)
            y = F.rms_norm(x, x.shape[-1:], layer["second_gain"], 1e-5)
            x = x + F.linear(F.silu(F.linear(y, layer["gate"])) * F.linear(y, layer["up"]), layer["down"])
        return F.linear(F.rms_norm(x, x.shape[-1:], eps=1e-5), self.embedding)
