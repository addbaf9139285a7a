"""Blocks of real models. Each lists the shapes of its `inputs`."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention


def attend(query: Tensor, key: Tensor, value: Tensor, head: int, **options: Any) -> Tensor:
    heads = (it.unflatten(-1, (-1, head)).transpose(1, 2) for it in (query, key, value))
    return F.scaled_dot_product_attention(*heads, **options).transpose(1, 2).flatten(2)


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    """As transformers writes it."""
    wide = x.float()
    return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    x = x.unflatten(-1, (-1, 128))
    first, second = x.chunk(2, -1)
    return (x * cos + torch.cat([-second, first], -1) * sin).flatten(2)


class LlamaLayer(nn.Module):
    """Of Llama 3 8B. With a context, the tokens go to the end of a cache."""

    def __init__(
        self,
        batch: int,
        tokens: int,
        context: int = 0,
        width: int = 4096,
        key_width: int = 1024,
        hidden: int = 14336,
    ) -> None:
        super().__init__()
        outputs = [width, key_width, key_width, width, hidden, hidden]
        self.q, self.k, self.v, self.out, self.gate, self.up = (
            nn.Linear(width, it, bias=False) for it in outputs
        )
        self.down = nn.Linear(hidden, width, bias=False)
        self.first_gain, self.second_gain = (nn.Parameter(torch.empty(width)) for _ in range(2))
        self.cos, self.sin = (nn.Buffer(torch.empty(tokens, 1, 128)) for _ in range(2))
        self.keys, self.values = (nn.Buffer(torch.empty(batch, context, key_width)) for _ in range(2))
        self.inputs = [(batch, tokens, width)]

    def forward(self, x: Tensor) -> Tensor:
        y, cached = rms_norm(x, self.first_gain), self.keys.size(1) > 0
        query, key = (rotated(it(y), self.cos, self.sin) for it in (self.q, self.k))
        value = self.v(y)
        if cached:
            self.keys[:, -1:], self.values[:, -1:] = key, value
            key, value = self.keys, self.values
        x = x + self.out(attend(query, key, value, 128, is_causal=not cached, enable_gqa=True))
        y = rms_norm(x, self.second_gain)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


def norm_and_convolution(channels: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, channels, 3, padding=1))


class UnetBlock(nn.Module):
    """Of SDXL, for a guided image of 1024 x 1024: a residual block and a transformer block."""

    def __init__(self, width: int = 640) -> None:
        super().__init__()
        self.first, self.second = norm_and_convolution(width), norm_and_convolution(width)
        self.group_norm, self.norm = nn.GroupNorm(32, width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.cross_q = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.cross_k, self.cross_v = (nn.Linear(2048, width, bias=False) for _ in range(2))
        self.enter, self.out, self.cross_out, self.leave = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.inputs = [(2, width, 64, 64), (2, width, 1, 1), (2, 77, 2048)]

    def forward(self, image: Tensor, time: Tensor, text: Tensor) -> Tensor:
        image = image + self.second(self.first(image) + time)
        x = self.enter(self.group_norm(image).permute(0, 2, 3, 1).flatten(1, 2))
        y = self.norm(x)
        x = x + self.out(attend(self.q(y), self.k(y), self.v(y), 64))
        x = x + self.cross_out(attend(self.cross_q(self.norm(x)), self.cross_k(text), self.cross_v(text), 64))
        value, gate = self.up(self.norm(x)).chunk(2, -1)
        x = self.leave(x + self.down(value * F.gelu(gate)))
        return x.unflatten(1, (64, 64)).permute(0, 3, 1, 2).contiguous() + image


class DecoderBlock(nn.Module):
    """Of Stable Diffusion's VAE: an upsampler and a residual block."""

    def __init__(self, channels: int = 256, side: int = 256) -> None:
        super().__init__()
        self.up = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(channels, channels, 3, padding=1))
        self.branch = nn.Sequential(norm_and_convolution(channels), norm_and_convolution(channels))
        self.inputs = [(1, channels, side, side)]

    def forward(self, x: Tensor) -> Tensor:
        x = self.up(x)
        return x + self.branch(x)


class FluxBlock(nn.Module):
    """A single-stream block, for an image of 1024 x 1024 and 512 tokens of text."""

    def __init__(self, width: int = 3072, tokens: int = 4608) -> None:
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(width, width) for _ in range(3))
        self.modulation, self.up = nn.Linear(width, 3 * width), nn.Linear(width, 4 * width)
        self.out, self.head_norm = nn.Linear(5 * width, width), nn.RMSNorm(128)
        self.inputs = [(1, tokens, width), (1, 1, width), (tokens, 1, 128), (tokens, 1, 128)]

    def forward(self, x: Tensor, time: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        shift, scale, gate = self.modulation(F.silu(time)).chunk(3, -1)
        y = F.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift
        query, key = (self.head_norm(it(y).unflatten(-1, (-1, 128))).flatten(2) for it in (self.q, self.k))
        mixed = attend(rotated(query, cos, sin), rotated(key, cos, sin), self.v(y), 128)
        return x + gate * self.out(torch.cat([mixed, F.gelu(self.up(y), approximate="tanh")], -1))


def convolution_and_norm(inputs: int, outputs: int, window: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.narrow, self.mix = (
            convolution_and_norm(inputs, width, 1),
            convolution_and_norm(width, width, 3, stride),
        )
        self.widen = convolution_and_norm(width, 4 * width, 1)
        self.skip = (
            nn.Identity() if inputs == 4 * width else convolution_and_norm(inputs, 4 * width, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.widen(self.mix(self.narrow(x).relu_()).relu_()) + self.skip(x)).relu_()


class ResNet(nn.Sequential):
    """ResNet-50."""

    def __init__(self, images: int = 32, side: int = 224) -> None:
        layers = [convolution_and_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
        for inputs, width, stride, more in [
            (64, 64, 1, 2),
            (256, 128, 2, 3),
            (512, 256, 2, 5),
            (1024, 512, 2, 2),
        ]:
            layers += [
                Bottleneck(inputs, width, stride),
                *(Bottleneck(4 * width, width, 1) for _ in range(more)),
            ]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))
        self.inputs = [(images, 3, side, side)]


class GptBlock(nn.Module):
    """Of GPT-2 small, on sequences of 1024 tokens."""

    def __init__(self, width: int = 768, dropout: float = 0, batch: int = 8) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out, self.dropout = nn.Linear(width, width), dropout
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )
        self.inputs = [(batch, 1024, width)]

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.mix(x).chunk(3, -1)
        mixed = attend(query, key, value, 64, is_causal=True, dropout_p=self.dropout)
        x = x + F.dropout(self.out(mixed), self.dropout)
        return x + F.dropout(self.feed(x), self.dropout)


class GptHead(nn.Module):
    """GPT-2's last layer and loss. Its vocabulary is odd."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.head = nn.LayerNorm(768), nn.Linear(768, 50257, bias=False)
        self.labels = nn.Buffer(torch.empty(2048, dtype=torch.int64))
        self.inputs = [(2048, 768)]

    def forward(self, x: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.norm(x)), self.labels)


class Attention(nn.Module):
    def __init__(self, batch: int, tokens: int, heads: int, head: int, causal: bool = True) -> None:
        super().__init__()
        self.head, self.causal, self.inputs = head, causal, [(batch, tokens, heads * head)] * 3

    def plain(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attend(query, key, value, self.head, is_causal=self.causal)

    forward = plain


class FlexAttention(Attention):
    def __init__(self) -> None:
        super().__init__(1, 2048, 16, 64)
        with torch.device("cpu"):
            self.mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 2048, 2048, "cpu").to("vk")

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (it.unflatten(-1, (-1, self.head)).transpose(1, 2) for it in (query, key, value))
        return flex_attention(query, key, value, block_mask=self.mask)  # type: ignore[return-value]


class Call(nn.Module):
    def __init__(self, function: Callable[..., Tensor], *inputs: tuple[int, ...]) -> None:
        super().__init__()
        self.forward, self.inputs = function, inputs
